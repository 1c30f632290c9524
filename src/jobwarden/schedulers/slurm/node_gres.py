"""Which device each GRES index means. Where Slurm could count in two ways, both must agree."""

import re
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from jobwarden.model.hosts import expand_hosts
from jobwarden.schedulers.node import Gpu
from jobwarden.schedulers.slurm.node_conf import Line, NodeConf

_Files = tuple[str, ...]  # the device files of one GPU: one for a card, three for a slice


def gres_numbers(conf: NodeConf, gpus: Sequence[Gpu], proc_root: str, *, shared: bool) -> dict[str, str]:
    if conf.gres_hidden:
        return {}
    try:
        listed = [files for line in conf.lines_named("gpu") for files in _devices(line)]
        split = [files for line in conf.shared_lines for files in _devices(line)]
    except ValueError:
        return {}
    if shared and split and split != listed:
        return {}  # shards are numbered among the GPUs that carry them
    detection = _detection(conf)
    if listed and detection == "off":
        known = _as_written(conf, listed, gpus, proc_root)
    elif any(gpu.card for gpu in gpus):
        known = []  # only the prolog's UUIDs tell detected slices apart
    elif detection == "off" and len(conf.gpu_counts) > 1:
        known = []  # slurmd counts type by type, and no gres.conf says which cards are of which
    else:
        known = _as_detected(conf, listed, gpus, by_bus=detection == "nvml" and not listed)
    return {str(number): gpu.uuid for number, gpu in enumerate(known) if gpu}


def _detection(conf: NodeConf) -> str:
    """A line for this node wins over one for all."""
    lines = sorted(
        (line for line in conf.gres_lines or () if "autodetect" in line), key=lambda line: "nodename" in line
    )
    return lines[-1]["autodetect"].lower() if lines else "off"


def _devices(line: Line) -> list[_Files]:
    if "multiplefiles" in line:
        return [tuple(_expand(line["multiplefiles"]))]
    return [(file,) for file in _expand(line["file"])] if "file" in line else []


def _expand(paths: str) -> list[str]:
    """Paths take ranges as host names do."""
    return [name.replace("_._", "/") for name in expand_hosts(paths.replace("/", "_._"))]


def _as_written(conf: NodeConf, listed: list[_Files], gpus: Sequence[Gpu], proc_root: str) -> list[Gpu | None]:
    """Depending on its version, slurmd keeps the order written, or sorts by file, by Links or by slurm.conf's types."""
    lines = conf.lines_named("gpu")
    by_file = [[int(digits) for digits in re.findall(r"[0-9]{1,9}", "".join(files))] for files in listed]
    by_link = [line["links"].partition("-1")[0].count(",") for line in lines if "links" in line]
    kinds = [line.get("type", "").lower() for line in lines for _ in _devices(line)]
    by_kind = [(kind, len(list(same))) for kind, same in groupby(kinds)]
    if by_file != sorted(by_file) or len(set(listed)) < len(listed):
        return []
    if by_link != sorted(by_link) or len(by_link) not in (0, len(lines)):
        return []
    if len(by_kind) > 1 and by_kind != conf.gpu_counts:
        return []
    capabilities = _mig_capabilities(proc_root) if any(gpu.card for gpu in gpus) else {}
    by_files = {frozenset(_files_of(gpu, capabilities)): gpu for gpu in gpus}
    return [by_files.get(frozenset(files)) for files in listed]


def _as_detected(conf: NodeConf, listed: list[_Files], gpus: Sequence[Gpu], *, by_bus: bool) -> list[Gpu | None]:
    """NVML's order, provided that none is left out. Only AutoDetect=nvml by itself is known to follow it."""
    ordered = sorted(gpus, key=lambda gpu: gpu.index)
    configured = sum(count for _, count in conf.gpu_counts) if conf.gres is not None else len(listed)
    if [gpu.index for gpu in ordered] != list(range(configured)):
        return []
    if listed and sorted(listed) != sorted(_files_of(gpu, {}) for gpu in gpus):
        return []
    return list(ordered) if by_bus or all(gpu.index == gpu.minor for gpu in gpus) else []


def _files_of(gpu: Gpu, capabilities: dict[str, str]) -> _Files:
    card, instance = f"/dev/nvidia{gpu.minor}", f"gpu{gpu.minor}/gi{gpu.gpu_instance}"
    if gpu.card is None:
        return (card,)
    rights = f"{instance}/access", f"{instance}/ci{gpu.compute_instance}/access"
    return card, *(f"/dev/nvidia-caps/nvidia-cap{capabilities.get(right)}" for right in rights)


def _mig_capabilities(proc_root: str) -> dict[str, str]:
    """The driver's fixed table from a slice's ids to its device files, which holds for slices made anew too."""
    try:
        return dict(re.findall(r"(\S+) ([0-9]+)", Path(proc_root, "driver/nvidia-caps/mig-minors").read_text()))
    except OSError:
        return {}
