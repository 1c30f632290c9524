"""How a client says which answers of the API it can read. One that does not say is of the first release."""

API_HEADER = "X-Jobwarden-Api"
API_VERSION = "2"
