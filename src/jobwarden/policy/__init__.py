"""Verdicts on jobs. Nothing here does I/O."""
