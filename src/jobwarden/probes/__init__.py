"""Readers of cgroups, processes and GPUs."""
