"""The AMD cards on the PCI bus, and NVIDIA's beside them. These files need no driver, and cannot hang."""

from msgspec import Struct

from jobwarden.probes.amd.sysfs import names_in, read_word, sysfs_root

_AMD, _NVIDIA = "0x1002", "0x10de"
_DISPLAY, _ACCELERATOR = "0x03", "0x12"  # PCI classes
_NO_SCREEN = "0x0302"  # the class of NVIDIA's compute cards
_MODELS = {
    "0x738c": "MI100",
    "0x738e": "MI100",
    "0x7408": "MI250X",
    "0x740c": "MI250",  # some MI250X too
    "0x740f": "MI210",
    "0x74a0": "MI300A",
    "0x74a1": "MI300X",
    "0x74a2": "MI308X",
    "0x74a5": "MI325X",
    "0x74b5": "MI300X VF",
    "0x75a0": "MI350X",
    "0x75a3": "MI355X",
    "0x75b0": "MI350X VF",
    "0x75b3": "MI355X VF",
}


class Card(Struct, frozen=True):
    """One PCI function. Each die of an MI250 is one."""

    address: str
    directory: str
    position: int  # among all of AMD's cards, by address, as rocm-smi counts
    model: str
    among_others: bool  # the node also has an NVIDIA or a Radeon card

    @property
    def is_one_of_two_dies(self) -> bool:
        return self.model.startswith("MI250")

    @property
    def has_own_memory(self) -> bool:
        return self.model != "MI300A"

    @property
    def counts_energy(self) -> bool:
        """An MI100's counter has only 32 bits."""
        return self.model != "MI100"

    def sensors(self) -> str:
        """The hwmon directory, whose number changes when the driver is loaded again."""
        return f"{self.directory}/hwmon/{next(iter(names_in(f'{self.directory}/hwmon')), 'none')}"


def instinct_cards(root: str) -> list[Card]:
    """By address. Radeon cards are left out, since some read 100% while they are idle."""
    found, position, among_others = [], 0, False
    for address in names_in(f"{root}/bus/pci/devices"):
        directory = f"{root}/bus/pci/devices/{address}"
        if (vendor := read_word(f"{directory}/vendor")) not in (_AMD, _NVIDIA):
            continue
        kind, device = read_word(f"{directory}/class"), read_word(f"{directory}/device")
        if vendor == _AMD and (device in _MODELS or kind.startswith(_ACCELERATOR)):
            found.append((address, directory, position, _MODELS.get(device, device)))
        else:
            among_others |= kind.startswith(_DISPLAY)
        position += vendor == _AMD and kind.startswith((_DISPLAY, _ACCELERATOR))
    return [Card(*each, among_others) for each in found]


def has_instinct_card() -> bool:
    """False where the bus cannot be read, as in some sandboxes."""
    try:
        return bool(instinct_cards(sysfs_root()))
    except OSError:
        return False


def nvidia_cards(root: str, *, compute_only: bool = False) -> list[str]:
    """Their addresses."""
    bus, kind = f"{root}/bus/pci/devices", _NO_SCREEN if compute_only else _DISPLAY
    theirs = (address for address in names_in(bus) if read_word(f"{bus}/{address}/vendor") == _NVIDIA)
    return [address for address in theirs if read_word(f"{bus}/{address}/class").startswith(kind)]
