"""Findings with advice. Nothing here does I/O."""
