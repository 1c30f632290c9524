"""Samples into counters, and counters into a run's usage."""
