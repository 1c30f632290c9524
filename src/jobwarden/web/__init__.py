"""The read-only API and pages."""
