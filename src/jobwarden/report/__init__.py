"""One report record, drawn for the terminal, mail and the web."""
