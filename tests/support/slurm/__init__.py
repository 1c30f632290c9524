from tests.support.slurm.lab import SlurmLab

__all__ = ["SlurmLab"]
