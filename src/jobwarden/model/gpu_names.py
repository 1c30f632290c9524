"""What a GPU's model name tells of it."""

AMD_MODEL = "AMD Instinct"  # begins the name of every AMD GPU
PARTITION = "partition"  # ends the name of a part of one


def is_amd(model: str) -> bool:
    return model.startswith(AMD_MODEL)


def is_slice(model: str) -> bool:
    """Whether it is only a part of a card."""
    return "MIG" in model or model.endswith(PARTITION)
