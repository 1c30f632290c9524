"""Slurm, through its commands."""
