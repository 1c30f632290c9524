"""The installer, on the wheels of the bundle that `make bundle` built."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from deploy.bundle.build import PYTHONS, ROOT, write_sums
from jobwarden import __version__
from tests.support.needs import need


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=500, **options)


class Host:
    def __init__(self, directory):
        self.prefix, self.links = directory / "opt", directory / "local"
        self.program = self.links / "bin/jobwarden"

    def install(self, bundle, *options, env=None):
        places = ("--prefix", self.prefix, "--links", self.links, "--python", sys.executable)
        return run(bundle / "install", *places, *options, umask=0o077, env=os.environ | (env or {}))

    @property
    def release(self):
        return (self.prefix / "current").resolve(strict=True)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    archive = ROOT / f"dist/jobwarden-{__version__}-{platform.machine()}.tar.gz"
    need(archive.exists(), "`make bundle`")
    directory = tmp_path_factory.mktemp("bundle")
    run("tar", "-xzf", archive, "-C", directory, "--strip-components=1", check=True)
    shutil.copy(ROOT / "deploy/bundle/install", directory)
    return sealed(directory)


@pytest.fixture(scope="module")
def host(bundle, tmp_path_factory):
    host = Host(tmp_path_factory.mktemp("host"))
    result = host.install(bundle)
    assert result.returncode == 0, result.stderr
    return host


@pytest.fixture
def other(bundle, tmp_path):
    return Path(shutil.copytree(bundle, tmp_path / "other"))


def sealed(directory):
    (directory / "SHA256SUMS").unlink()
    write_sums(directory)
    return directory


def test_the_program_runs_and_has_its_data(host):
    assert run(host.program, "--version").stdout == f"jobwarden {__version__}\n"
    assert run(host.program, "check", "--config", host.prefix / "share/configs/yale.yaml").returncode == 0
    (package,) = host.release.glob("lib/*/site-packages/jobwarden")
    for name in ("notify/templates/warn.txt", "web/templates/job.html", "web/static/style.css"):
        assert (package / name).is_file()


def test_everyone_can_read_it_whatever_the_umask(host):
    assert [path for path in host.release.rglob("*") if not path.stat().st_mode & 0o004] == []


@pytest.mark.parametrize("python", PYTHONS)
def test_each_python_has_its_compiled_wheels(bundle, python):
    for name in ("msgspec", "pyyaml", "markupsafe"):
        assert list(bundle.glob(f"wheels/{name}-*-cp{python.replace('.', '')}-*"))


def test_the_bundle_has_py_spy(bundle):
    assert list(bundle.glob("wheels/py_spy-*manylinux*"))


def test_bash_completes_options(host):
    script = f"""
        source {host.links}/share/bash-completion/completions/jobwarden
        COMP_WORDS=(jobwarden check --con) COMP_CWORD=2
        _jobwarden_completion jobwarden
        echo "${{COMPREPLY[@]}}"
    """
    assert run("bash", "-c", script, env={"PATH": f"{host.program.parent}:{os.defpath}"}).stdout == "--config\n"
    for name in ("zsh/site-functions/_jobwarden", "fish/vendor_completions.d/jobwarden.fish"):
        assert "_JOBWARDEN_COMPLETE" in (host.links / "share" / name).read_text()


def test_installing_again_changes_nothing(bundle, host):
    def stamps():
        return {path: path.lstat().st_mtime_ns for top in (host.release, host.links) for path in top.rglob("*")}

    before = stamps()
    assert "already installed" in host.install(bundle).stdout
    assert stamps() == before


def test_an_upgrade_keeps_the_old_release_to_go_back_to(bundle, host, other):
    old = host.release
    (other / "share/docs/new.md").write_text("new")
    assert f"The daemons run {old.name} until they restart" in host.install(sealed(other)).stdout
    assert (host.prefix / "share/docs/new.md").exists()
    assert run(host.program, "--version").returncode == run(old / "bin/jobwarden", "--version").returncode == 0
    assert host.install(bundle).returncode == 0
    assert host.release == old


def test_the_drop_in_is_installed_where_eauth_is_setuid(bundle, host, tmp_path):
    drop_in = host.links / "lib/systemd/system/jobwarden-evaluator.service.d/lsf.conf"
    (tmp_path / "eauth").touch()
    for mode, installed in ((0o755, False), (0o4755, True)):
        (tmp_path / "eauth").chmod(mode)
        assert host.install(bundle, env={"LSF_SERVERDIR": str(tmp_path)}).returncode == 0
        assert drop_in.exists() == installed
    assert "NoNewPrivileges=no" in drop_in.read_text()


def test_a_failed_upgrade_changes_nothing(host, other):
    old, releases = host.release, set(host.release.parent.iterdir())
    next(other.glob("wheels/click-*")).unlink()
    result = host.install(sealed(other))
    assert result.returncode == 1
    assert "nothing changed" in result.stderr
    assert (host.release, set(old.parent.iterdir())) == (old, releases)


def test_a_damaged_bundle_is_refused(other, tmp_path):
    next(other.glob("wheels/click-*")).write_bytes(b"cut short")
    assert "the bundle is damaged" in Host(tmp_path).install(other).stderr
    assert not Host(tmp_path).prefix.exists()


def test_a_bundle_for_another_machine_is_refused(other, tmp_path):
    (other / "VERSION").write_text("1.0 vax\n")
    assert "this bundle is for vax" in Host(tmp_path).install(sealed(other)).stderr


def test_a_foreign_installation_is_left_alone(bundle, tmp_path):
    (tmp_path / "opt/bin").mkdir(parents=True)
    assert "holds another installation" in Host(tmp_path).install(bundle).stderr


@pytest.mark.parametrize("options", [("--python", "false"), ("--python", "true"), ("--prefix",), ("--force", "yes")])
def test_bad_options_are_refused(bundle, tmp_path, options):
    result = Host(tmp_path).install(bundle, *options)
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
