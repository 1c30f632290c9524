"""Builds the offline bundle: python deploy/bundle/build.py [--arch aarch64] [--out DIRECTORY]."""

import argparse
import hashlib
import platform
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CONSTRAINTS = ROOT / "constraints.txt"
PYTHONS = ("3.11", "3.12", "3.13", "3.14")
NEWEST_GLIBC = 28  # RHEL 8's, so that every wheel loads there and on anything later
SHARED = (
    "configs",
    "docs",
    "systemd",
    "deploy/ansible",
    "deploy/grafana",
    "deploy/nginx",
    "deploy/prometheus",
    "deploy/slurm",
)


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *map(str, arguments)], check=True, timeout=1800)


def for_target(python, arch):
    """pip's options to choose wheels for another machine."""
    tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(NEWEST_GLIBC, 16, -1))]
    return ["--only-binary=:all:", f"--python-version={python}", *(f"--platform={tag}_{arch}" for tag in tags)]


def collect_wheels(directory, arch):
    """Returns jobwarden's version. pip goes along, since a host's Python may have none."""
    pip("wheel", "--no-deps", "--wheel-dir", directory, ROOT)
    (own,) = directory.iterdir()
    for python in PYTHONS:
        pip("download", *for_target(python, arch), "--constraint", CONSTRAINTS, "--dest", directory, own, "pip")
    pinned = CONSTRAINTS.read_text().lower().replace("-", "_").split()
    for wheel in set(directory.iterdir()) - {own}:
        if (pin := "==".join(wheel.name.lower().split("-")[:2])) not in pinned:
            sys.exit(f"bundle: constraints.txt does not pin {pin}")
    return own.name.split("-")[1]


def write_sums(directory):
    files = sorted(path for path in directory.rglob("*") if path.is_file())
    lines = (f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.relative_to(directory)}\n" for path in files)
    (directory / "SHA256SUMS").write_text("".join(lines))


def owned_by_root(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "root", "root"
    member.mode = 0o755 if member.mode & 0o100 else 0o644
    return member


def build(arch, out):
    with tempfile.TemporaryDirectory() as temporary:
        tree = Path(temporary)
        version = collect_wheels(tree / "wheels", arch)
        for name in SHARED:
            shutil.copytree(ROOT / name, tree / "share" / name, ignore=shutil.ignore_patterns("__pycache__", ".*"))
        shutil.copy(Path(__file__).with_name("install"), tree)
        (tree / "VERSION").write_text(f"{version} {arch}\n")
        write_sums(tree)
        out.mkdir(parents=True, exist_ok=True)
        path = out / f"jobwarden-{version}-{arch}.tar.gz"
        with tarfile.open(path, "w:gz") as archive:
            archive.add(tree, f"jobwarden-{version}", filter=owned_by_root)
    return path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", default=platform.machine(), help="of the hosts, as `uname -m` prints it")
    parser.add_argument("--out", type=Path, default=Path("dist"))
    options = parser.parse_args()
    try:
        print(build(options.arch, options.out))
    except subprocess.CalledProcessError as error:
        sys.exit(f"bundle: pip {error.cmd[4]} failed")
