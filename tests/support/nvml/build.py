import functools
import subprocess
import tempfile
from pathlib import Path

from tests.support.needs import need_program

LIBRARY = "libnvidia-ml.so.1"


@functools.cache
def library(missing=()):
    """The stand-in's bytes, without the functions named in `missing`. Built once a test run."""
    with tempfile.TemporaryDirectory() as directory:
        output = Path(directory, LIBRARY)
        renames = [f"-D{name}=absent_{name}" for name in missing]
        source = Path(__file__).with_name("nvml.c")
        command = [need_program("gcc"), "-shared", "-fPIC", "-O1", "-Wall", *renames, "-o", output, source, "-ldl"]
        subprocess.run(command, check=True, timeout=300)
        return output.read_bytes()
