"""Which device each GRES index means. Where slurmd could have counted in several ways, all must agree.

The orders are those of `_merge_config` in Slurm's gres.c, and of `_merge_system_gres_conf` in gres_gpu.c.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from jobwarden.model.hosts import expand_hosts
from jobwarden.schedulers.node import (
    LIST_UUIDS,
    MIXED,
    SET_AMD_NUMBERING,
    SET_NUMBERING,
    Gpu,
    Numbering,
    are_amd,
    are_mixed,
)
from jobwarden.schedulers.slurm.node_conf import NodeConf
from jobwarden.schedulers.slurm.node_files import Line

Version = tuple[int, ...]
_Files = tuple[str, ...]  # the device files of one GPU: one for a card, three for a slice
_Order = list[Gpu | None]  # None for a number that is not proven

_RENDER_NODE = "/dev/dri/renderD"
_SLICES_COME_LAST = (23, 2, 7)
_USE_PROLOG = f"install deploy/slurm/jobwarden-prolog and run a job on a slice, or {LIST_UUIDS}"
_FILES_DIFFER = "the GPUs' types or counts differ between slurm.conf and gres.conf", "make them agree"


class _Entry(NamedTuple):
    """One GPU that gres.conf gives files for."""

    files: _Files
    kind: str
    has_links: bool


class _UnprovenError(Exception):
    """Its arguments are the cause and the fix."""


def gres_numbering(
    conf: NodeConf, gpus: Sequence[Gpu], proc_root: str, version: Callable[[], Version | None], *, shared: bool
) -> Numbering:
    try:
        if conf.gres_hidden:
            raise _UnprovenError(conf.problem, "let the agent's user read gres.conf and all that it includes")
        capabilities = _mig_capabilities(proc_root) if any(gpu.card for gpu in gpus) else {}
        entries = _entries(conf.lines_named("gpu"))
        cause, fix = "gres.conf does not give its device files", "list it there, unless Slurm is not to use it"
        if entries and _detection(conf) == "off":
            known = _as_written(conf, entries, _by_files(gpus, capabilities))
            files = {entry.files for entry in entries}
        elif are_amd(gpus):
            known = _as_detected_by_rsmi(conf, entries, gpus)
            files = {_files_of(gpu, capabilities) for gpu in gpus}
        else:
            known = _as_detected(conf, entries, gpus, version)
            files = {_files_of(gpu, capabilities) if gpu else () for gpu in known}
            if None in known:
                cause, fix = "only the prolog tells which MIG slice a job has", _USE_PROLOG
        if shared and (split := {entry.files for entry in _entries(conf.shared_lines)}) and split != files:
            raise _UnprovenError("shards or MPS are on only some GPUs", f"put them on all, or {LIST_UUIDS}")
    except _UnprovenError as error:
        return Numbering({}, *error.args)
    return Numbering({str(number): gpu.uuid for number, gpu in enumerate(known) if gpu}, cause, fix)


def _detection(conf: NodeConf) -> str:
    """A line for this node wins over one for all. slurmd ignores the key on a line that begins with Name=."""
    lines = [line for line in conf.gres_lines or () if "autodetect" in line and next(iter(line)) != "name"]
    lines.sort(key=lambda line: "nodename" in line)
    return lines[-1]["autodetect"].lower() if lines else "off"


def _entries(lines: list[Line]) -> list[_Entry]:
    try:
        return [_Entry(files, line.get("type", "").lower(), "links" in line) for line in lines for files in _gpus(line)]
    except ValueError as error:
        raise _UnprovenError(f"gres.conf has a file name that cannot be read: {error}", SET_NUMBERING) from error


def _gpus(line: Line) -> list[_Files]:
    if "multiplefiles" in line:
        files = _expand(line["multiplefiles"])
        return [tuple([file for file in files if file.startswith(_RENDER_NODE)] or files)]  # AMD's may add its cardN
    return [(file,) for file in _expand(line["file"])] if "file" in line else []


def _expand(paths: str) -> list[str]:
    """Paths take ranges as host names do."""
    return [name.replace("_._", "/") for name in expand_hosts(paths.replace("/", "_._"))]


def _counts(conf: NodeConf) -> Counter[str]:
    """By type, in the order of slurm.conf."""
    return Counter(kind for kind, count in conf.gpu_counts for _ in range(count))


def _as_written(conf: NodeConf, entries: list[_Entry], by_files: dict[frozenset[str], Gpu]) -> _Order:
    """Without detection, slurmd takes the types in slurm.conf's order, and each type's lines as they are written."""
    if len({entry.files for entry in entries}) < len(entries):
        raise _UnprovenError("gres.conf lists a device twice", "list each once")
    if len({entry.kind for entry in entries}) > 1:
        entries = _taken(conf, entries)
        if len(entries) < _counts(conf).total():
            raise _UnprovenError(*_FILES_DIFFER)
    return [by_files.get(frozenset(entry.files)) for entry in entries]


def _taken(conf: NodeConf, entries: list[_Entry]) -> list[_Entry]:
    """The entries that slurm.conf's counts select, in their order. A count with no type strips the entries' types."""
    counts = _counts(conf)
    if not counts:
        raise _UnprovenError(conf.problem or f"Slurm gives {conf.name} no GPU", f"set `node`, or {SET_NUMBERING}")
    if "" not in counts:
        return [one for kind in counts for one in [entry for entry in entries if entry.kind == kind][: counts[kind]]]
    if len(counts) > 1:
        raise _UnprovenError("slurm.conf gives a type to only some of the GPUs", "give each a type")
    return [entry._replace(kind="") for entry in entries[: counts[""]]]


def _as_detected(
    conf: NodeConf, entries: list[_Entry], gpus: Sequence[Gpu], version: Callable[[], Version | None]
) -> _Order:
    detection = _detection(conf)
    if are_mixed(gpus) and detection not in ("nvml", "nvidia"):
        raise _UnprovenError(MIXED, f"list each GPU's device as File=, with no AutoDetect, or {LIST_UUIDS}")
    if any(gpu.card for gpu in gpus):
        if detection != "nvml" or entries:
            raise _UnprovenError("the node has MIG slices, and gres.conf is not AutoDetect=nvml alone", _USE_PROLOG)
        _require_all(conf, gpus)
        return _beside_slices(gpus, version())
    cards, undetected = _cards_in_use(conf, entries, gpus)
    by_minor: _Order = [*sorted(cards, key=_minor)]
    by_bus: _Order = [*sorted(set(cards) - undetected, key=lambda card: card.index), *sorted(undetected, key=_minor)]
    if conf.gres is None:
        orders, cause, fix = [by_bus, by_minor], conf.problem, f"set `node`, or {SET_NUMBERING}"
    elif detection not in ("nvml", "nvidia"):
        if not entries and len(_counts(conf)) > 1:
            raise _UnprovenError("no gres.conf says which cards are of which type", SET_NUMBERING)
        orders, cause, fix = [by_bus, by_minor], "gres.conf does not give the order of the cards", SET_NUMBERING
    else:
        orders = [by_bus if detection == "nvml" else by_minor]
        if not entries or conf.can_detect(detection):  # with no files and no plugin, the node would have no GPUs
            return orders[0]
        cause = f"gres.conf has AutoDetect={detection}, but Slurm's plugin gpu_{detection}.so was not found"
        fix = "name its directory as PluginDir in slurm.conf; or, if Slurm was built without it, remove AutoDetect"
    if entries:
        orders.append(_as_written(conf, entries, _by_files(gpus, {})))
    if any(order != orders[0] for order in orders):
        raise _UnprovenError(cause, fix)
    return orders[0]


def _as_detected_by_rsmi(conf: NodeConf, entries: list[_Entry], gpus: Sequence[Gpu]) -> _Order:
    """By PCI address. A line whose Type is not found in rocm-smi's name for the card goes by its file instead."""
    if _detection(conf) != "rsmi" or any(gpu.card for gpu in gpus):
        cause = "gres.conf gives no render nodes, and only AutoDetect=rsmi on whole GPUs has a known order"
        raise _UnprovenError(cause, f"list each GPU's {_RENDER_NODE}N as File=, with no AutoDetect")
    _require_count(conf, gpus)
    cards = sorted(gpus, key=lambda gpu: gpu.bus_position or 0)
    if [card.bus_position for card in cards] != list(range(len(cards))):
        raise _UnprovenError("the node has an AMD card that is not measured, and that Slurm may count", LIST_UUIDS)
    if entries:
        written = _as_written(conf, entries, _by_files(gpus, {}))
        detected = conf.can_detect("rsmi") and not any(entry.kind or entry.has_links for entry in entries)
        if set(written) != set(cards) or not (detected or written == cards == sorted(cards, key=_minor)):
            cause = "gres.conf has both AutoDetect=rsmi and files, and their orders differ"
            raise _UnprovenError(cause, f"keep only one of the two, or {SET_AMD_NUMBERING}")
    return [*cards]


def _cards_in_use(conf: NodeConf, entries: list[_Entry], gpus: Sequence[Gpu]) -> tuple[list[Gpu], set[Gpu]]:
    """The cards that Slurm counts, and those of them whose line it cannot match with a detected card."""
    if not entries:
        _require_all(conf, gpus)
        return list(gpus), set()
    by_files = _by_files(gpus, {})
    taken = entries if conf.gres is None else _taken(conf, entries)
    lines = {card: entry for entry in taken if (card := by_files.get(frozenset(entry.files)))}
    if len(lines) < len(taken):
        raise _UnprovenError("gres.conf lists a device twice, or one that NVML does not show", "list each card once")
    kinds = _detected_kinds(gpus, list(_counts(conf).elements()) or [entry.kind for entry in taken])
    undetected = {card for card, entry in lines.items() if entry.kind and entry.kind != kinds.get(card)}
    if any(lines[card].has_links for card in undetected):
        raise _UnprovenError("a line of gres.conf has Links and a Type that is not its card's", SET_NUMBERING)
    if len(taken) >= _counts(conf).total():
        return list(lines), undetected
    if undetected:
        raise _UnprovenError(*_FILES_DIFFER)
    _require_all(conf, gpus)  # detected cards make up the number
    return list(gpus), set()


def _detected_kinds(cards: Sequence[Gpu], kinds: list[str]) -> dict[Gpu, str]:
    """slurmd hands out the configured types by model, longest name first, without regard to the lines' files."""
    models = {card: card.model.lower().replace(" ", "_") for card in cards}
    unused, given = sorted(kinds, key=lambda kind: (-len(kind), kind)), dict(models)
    for card in sorted(cards, key=lambda card: (-len(models[card]), models[card], _minor(card))):
        if kind := next((kind for kind in unused if kind and kind in models[card]), None):
            unused.remove(kind)
            given[card] = kind
    return given


def _require_count(conf: NodeConf, gpus: Sequence[Gpu]) -> None:
    """Of more GPUs than it needs, slurmd picks some, and the later ones move up."""
    if conf.gres is None:
        raise _UnprovenError(conf.problem, f"set `node`, or {SET_NUMBERING}")
    given = _counts(conf).total() or (len(gpus) if conf.dynamic else 0)  # with -Z and no count, 26.05 takes all
    if given != len(gpus):
        cause = f"Slurm gives {conf.name} {given} GPUs, and the driver shows {len(gpus)}"
        raise _UnprovenError(cause, f"make the two agree, or {LIST_UUIDS}")


def _require_all(conf: NodeConf, gpus: Sequence[Gpu]) -> None:
    _require_count(conf, gpus)
    indexes = {gpu.index for gpu in gpus}
    if indexes != set(range(len(indexes))) or any(gpu.minor is None for gpu in gpus):
        raise _UnprovenError("NVML does not show every card", "repair the card, or give each card in MIG mode a slice")


def _beside_slices(gpus: Sequence[Gpu], version: Version | None) -> _Order:
    """The places of the whole cards. Old versions sort a card's Nth slice as if it were the card with index N."""
    if version is None:
        raise _UnprovenError("the order of cards and slices depends on Slurm's version", "put scontrol on PATH")
    places: list[tuple[float, int, Gpu | None]] = []
    slices: Counter[str] = Counter()
    for gpu in gpus:
        if gpu.card is None:
            places.append((gpu.index, _minor(gpu), gpu))
        else:
            places.append((float("inf") if version >= _SLICES_COME_LAST else slices[gpu.card], _minor(gpu), None))
            slices[gpu.card] += 1
    return [card for *_, card in sorted(places, key=lambda place: place[:2])]


def _minor(gpu: Gpu) -> int:
    return gpu.minor or 0


def _by_files(gpus: Sequence[Gpu], capabilities: dict[str, str]) -> dict[frozenset[str], Gpu]:
    return {frozenset(_files_of(gpu, capabilities)): gpu for gpu in gpus}


def _files_of(gpu: Gpu, capabilities: dict[str, str]) -> _Files:
    if are_amd([gpu]):
        return (f"{_RENDER_NODE}{gpu.minor}",)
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
