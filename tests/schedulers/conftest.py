import pytest

from tests.support.schedulers import CannedCommands
from tests.support.slurm import SlurmLab


@pytest.fixture
def canned(tmp_path):
    return CannedCommands(tmp_path)


@pytest.fixture(scope="module")
def slurm_cluster():
    gres_conf = "Name=gpu Type=h100 File=/dev/nvidia[0-3]\nName=shard Count=8"
    with SlurmLab(gres="gpu:h100:4,shard:8", gres_conf=gres_conf) as lab:
        yield lab


@pytest.fixture
def slurm_lab(slurm_cluster):
    yield slurm_cluster
    slurm_cluster.clear()
