"""What `jobwarden doctor` tests on a node."""

import os
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from jobwarden.agent.poll_timer import search_interval
from jobwarden.config.agent import AgentConfig
from jobwarden.model.check import Check
from jobwarden.model.metrics import Signal
from jobwarden.model.text import counted, listed
from jobwarden.probes.amd.cards import has_instinct_card, instinct_cards, nvidia_cards
from jobwarden.probes.amd.source import AmdSource
from jobwarden.probes.amd.sysfs import sysfs_root
from jobwarden.probes.cgroup import is_unified, trees
from jobwarden.probes.gpus import Device, GpuSource
from jobwarden.probes.guard import GuardedSource
from jobwarden.schedulers.node import NodeScheduler, are_amd
from jobwarden.system.files import check_state_dir

_WATCH_GPUS_FOR = 3  # seconds


def node_checks(config: AgentConfig, node: NodeScheduler, gpus: GuardedSource) -> Iterator[Check]:
    yield node.name_check()
    yield node.load_check(search_interval(config.poll_interval, node.gpu_nodes()))
    yield from _cgroups(config.cgroup_root, node)
    yield from _gpus(config, node, gpus)
    yield _agent(config)
    yield check_state_dir(Path(config.state_dir))


def _cgroups(root: str, node: NodeScheduler) -> Iterator[Check]:
    if not (mounted := trees(root)):
        yield Check("cgroups", "fail", f"none are mounted at {root}", "set `cgroup_root` to where they are")
        return
    version = "v2" if is_unified(root) else "v1"
    homes = next(filter(None, map(node.cgroup_roots, mounted)), [])
    if homes:
        yield Check("cgroups", "ok", f"{version}; jobs are under {listed(sorted(homes))}")
    else:
        fix = "run a job here; if that does not help, turn on the scheduler's cgroup tracking or set `node`"
        yield Check("cgroups", "warn", f"{version}, but the scheduler has no cgroup for this node", fix)
    if is_unified(root):
        missing = {"cpu", "memory"} - set(Path(*homes[:1] or [root], "cgroup.controllers").read_text().split())
    else:
        missing = {name for name in ("cpuacct", "memory") if not os.path.isdir(f"{root}/{name}")}
    if missing:
        yield Check(
            "controllers", "fail", f"missing: {listed(sorted(missing))}", "enable them in the kernel and in systemd"
        )
    else:
        yield Check("controllers", "ok", "CPU and memory are accounted")


def _gpus(config: AgentConfig, node: NodeScheduler, source: GuardedSource) -> Iterator[Check]:
    drain, name = source.drain(), source.interface
    devices = [sample.device for sample in drain.samples]
    if drain.problem:
        yield Check(name, "fail", drain.problem, f"repair the driver until `{source.tool}` lists every GPU")
    elif isinstance(source, AmdSource) and (hidden := _hidden_amd_cards(devices)):
        fix = "run this outside any job. The agent's unit must not have PrivateDevices or DeviceAllow either"
        yield Check(name, "fail", f"the driver does not show the GPU at {listed(hidden)} to this process", fix)
    elif devices:
        models = {device.model for device in devices}
        yield Check(name, "ok", f"{counted(len(devices), 'GPU')}: {listed(sorted(models))}")
    elif os.path.exists("/dev/nvidia0"):
        yield Check("NVML", "fail", "/dev/nvidia0 exists, but NVML shows no GPU", "install libnvidia-ml.so.1")
    elif has_instinct_card():
        yield Check(name, "fail", "NVML shows no GPU", "install NVIDIA's driver")
    else:
        yield Check("NVML", "ok", "this node has no NVIDIA GPU and no AMD Instinct GPU")
    if has_instinct_card():
        yield from _other_vendor(source)
    if devices:
        yield _mapping(config, node, devices)
        yield _signals(source, devices)


def _other_vendor(source: GuardedSource) -> Iterator[Check]:
    if isinstance(source, AmdSource):
        kind, addresses = "NVIDIA", nvidia_cards(sysfs_root())
    else:
        kind, addresses = "AMD Instinct", [card.address for card in instinct_cards(sysfs_root())]
    if addresses:
        detail = f"a node is read for one vendor, so the {kind} GPU at {listed(addresses)} is not measured"
        fix = "give each vendor its own nodes, and restart the agent if NVIDIA's driver was loaded after it began"
        yield Check("other GPUs", "warn", detail, fix)


def _hidden_amd_cards(devices: list[Device]) -> list[str]:
    shown = {device.bus_position for device in devices}
    return [card.address for card in instinct_cards(sysfs_root()) if card.position not in shown]


def _mapping(config: AgentConfig, node: NodeScheduler, devices: list[Device]) -> Check:
    name, numbering = "GPU mapping", node.numbering(devices, shared=False)
    unproven = [device.uuid for device in devices if device.uuid not in numbering.uuids.values()]
    # Before Slurm 25.11, the prolog has UUIDs for slices and none for whole cards.
    notes = filter(None, (node.prolog_note(path.name) for path in Path(config.prolog_dir).glob("[0-9]*")))
    named = tuple({uuid[:4] for note in notes for uuid in note.grant.uuids.values()} & {"GPU-", "MIG-"})
    if left := [uuid for uuid in unproven if not uuid.startswith(named)]:
        jobs = "most jobs" if are_amd(devices) else "jobs"  # a job that can open only one GPU is proven by that
        detail = f"not proven for {listed(sorted(left))}, so {jobs} there are neither warned nor cancelled"
        status: Literal["warn", "fail"] = "warn" if len(left) < len(devices) else "fail"
        return Check(name, status, f"{detail} ({numbering.cause})", numbering.fix)
    shares = node.numbering(devices, shared=True)
    if numbering.uuids and not shares.uuids:
        detail = f"not proven for jobs that share a GPU, so they are neither warned nor cancelled ({shares.cause})"
        return Check(name, "warn", detail, shares.fix)
    if unproven:
        return Check(name, "ok", f"the prolog gives the UUIDs of {listed(sorted(unproven))}")
    return Check(name, "ok", "the scheduler's number for each GPU is proven")


def _signals(source: GpuSource, devices: list[Device]) -> Check:
    observed = dict.fromkeys((device.uuid for device in devices), 0.0)
    for _ in range(_WATCH_GPUS_FOR):
        time.sleep(1)
        for sample in source.drain().samples:
            uuid = sample.device.uuid  # may be one that the first drain did not list
            observed[uuid] = observed.get(uuid, 0) + sample.growth.get(Signal.GPU_OBSERVED, 0)
    if blind := [uuid for uuid, seconds in observed.items() if seconds < _WATCH_GPUS_FOR / 2]:
        detail = f"too little activity signal to enforce on {listed(sorted(blind))}"
        fix = f"none exists for {'partitions' if are_amd(devices) else 'A100 slices'}; elsewhere, upgrade the driver"
        return Check("GPU activity", "warn", detail, fix)
    if are_amd(devices):
        return Check("GPU activity", "ok", "every GPU is measured; cancelling also needs `trusted_hardware: [amd]`")
    return Check("GPU activity", "ok", "every GPU can be enforced")


def _agent(config: AgentConfig) -> Check:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(config.listen.host, config.listen.host)
    try:
        socket.create_connection((host, config.listen.port), timeout=5).close()
    except OSError as error:
        fix = "systemctl enable --now jobwarden-agent.socket jobwarden-agent"
        return Check("agent", "fail", f"nothing answers on {config.listen}: {error.strerror or error}", fix)
    return Check("agent", "ok", f"its port {config.listen.port} is open")
