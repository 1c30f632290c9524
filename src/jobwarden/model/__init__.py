"""Frozen records, units and the table of metrics."""
