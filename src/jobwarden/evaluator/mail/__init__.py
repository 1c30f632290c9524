"""Warnings, which go out within their cycle, and the queue of all other mail."""
