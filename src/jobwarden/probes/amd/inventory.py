"""Which GPUs and partitions the compute driver, KFD, shows to this process."""

import os
import re
import socket
from collections import Counter
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from jobwarden.model.gpu_names import AMD_MODEL, PARTITION
from jobwarden.model.hosts import short_host
from jobwarden.model.readings import AMD_PREFIX
from jobwarden.probes.amd.cards import Card, instinct_cards
from jobwarden.probes.amd.sysfs import numbers_in, read_number, read_word
from jobwarden.probes.gpus import Device

_FUNCTION = 0b111  # the bits of a PCI location into which KFD also puts a partition's number


class KfdGpu(Struct, frozen=True):
    device: Device
    card: Card
    kfd_id: int  # names the GPU in each process's files


class _KfdNode(Struct, frozen=True):
    kfd_id: int
    minor: int
    domain: int
    location: int
    serial: int

    def address(self, function: int) -> str:
        return f"{self.domain:04x}:{self.location >> 8:02x}:{self.location >> 3 & 31:02x}.{function}"


class Inventory(NamedTuple):
    found: list[KfdGpu]  # in ROCm's order
    problems: list[str]  # one for each device that could not be read
    denied: int


def find_devices(root: str) -> Inventory:
    cards = {card.address: card for card in instinct_cards(root)}
    nodes, denied = _nodes(f"{root}/class/kfd/kfd/topology/nodes")
    homes = [cards.get(node.address(node.location & _FUNCTION)) or cards.get(node.address(0)) for node in nodes]
    parts, found, problems = Counter(homes), [], []
    for index, (node, card) in enumerate(zip(nodes, homes, strict=True)):
        try:
            found += [KfdGpu(_device(index, node, card, parts[card]), card, node.kfd_id)] if card else []
        except OSError as error:
            problems.append(f"GPU {index}: {error.strerror}")
    return Inventory(_with_other_dies(found, list(cards.values())), problems, denied)


def _nodes(directory: str) -> tuple[list[_KfdNode], int]:
    """And how many the device cgroup denies, which ROCm skips too."""
    nodes, denied = [], 0
    for number in numbers_in(directory):
        try:
            kfd_id, text = read_number(f"{directory}/{number}/gpu_id"), read_word(f"{directory}/{number}/properties")
        except PermissionError:
            denied += 1
            continue
        facts = {key: int(value) for key, value in re.findall(r"^(\w+) ([0-9]{1,20})$", text, re.MULTILINE)}
        if kfd_id and {"drm_render_minor", "location_id"} <= facts.keys():  # a CPU's id is 0
            place = facts.get("domain", 0), facts["location_id"]
            nodes.append(_KfdNode(kfd_id, facts["drm_render_minor"], *place, facts.get("unique_id", 0)))
    return nodes, denied


def _device(index: int, node: _KfdNode, card: Card, parts: int) -> Device:
    # The name must be unique in the cluster. A serial may be missing, or the same for several GPUs of a node.
    serial = f"{node.serial:016x}" if node.serial else short_host(socket.gethostname())
    uuid, model = f"{AMD_PREFIX}{serial}-{card.address}", f"{AMD_MODEL} {card.model}"
    whole = Device(uuid, index, node.minor, model, bus_position=card.position, among_others=card.among_others)
    mode, number = read_word(f"{card.directory}/current_compute_partition"), node.location & _FUNCTION
    if mode in ("", "SPX") and parts == 1 and node.address(number) == card.address:
        return whole
    name = " ".join(filter(None, (model, mode, PARTITION)))
    return replace(whole, uuid=f"{uuid}-{mode}{number}", model=name, card=uuid, gpu_instance=number)


def _with_other_dies(found: list[KfdGpu], cards: list[Card]) -> list[KfdGpu]:
    """No file tells which two dies share a package. One with a power sensor is taken to pair with the next."""
    dies = [card for card in cards if card.is_one_of_two_dies]
    if [os.path.exists(f"{die.sensors()}/power1_average") for die in dies] != [True, False] * (len(dies) // 2):
        return found
    uuids = {each.card: each.device.uuid for each in found}
    others = {die: uuids.get(dies[position ^ 1]) for position, die in enumerate(dies)}
    return [replace(each, device=replace(each.device, other_die=others.get(each.card))) for each in found]
