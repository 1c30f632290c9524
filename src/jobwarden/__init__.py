"""A job-efficiency monitor for Slurm and LSF clusters."""

__version__ = "0.1.0"
