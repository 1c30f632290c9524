"""Slurm and LSF behind one Protocol."""
