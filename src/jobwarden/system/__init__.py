"""The clock, subprocesses, the daemon loop and files."""
