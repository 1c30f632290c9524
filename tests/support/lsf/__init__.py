from tests.support.lsf.lab import LsfLab

__all__ = ["LsfLab"]
