"""What `usage` needs of each run beside its totals, so that it never has to decode a run's usage."""

import sqlite3
from collections import defaultdict

import msgspec

from jobwarden.ledger.records import RunRecord
from jobwarden.model.metrics import Signal
from jobwarden.model.readings import Mapping
from jobwarden.model.spread import Spread, spread_of

UNKNOWN_MODEL = ""

ModelShares = dict[str, tuple[float, float]]  # by GPU model: its share of the run's GPU-hours, and of those wasted

decode_spread = msgspec.msgpack.Decoder(Spread).decode
decode_models = msgspec.json.Decoder(ModelShares).decode
_encode = msgspec.msgpack.Encoder(enc_hook=float).encode


def save_charges(db: sqlite3.Connection, record: RunRecord) -> None:
    gpus = [gpu for node in record.usage.nodes.values() for gpu in node.gpus.values()]
    energies = [kwh / max(gpu.sharers, 1) for gpu in gpus if (kwh := gpu.energy_kwh) is not None]
    models, spread = _model_shares(record), spread_of(record.job, record.usage, record.progress)
    db.execute(
        "INSERT OR REPLACE INTO charges VALUES (?, ?, ?, ?)",
        (
            record.id,
            sum(energies) if energies else None,
            msgspec.json.encode(models, order="sorted").decode() if models else None,
            None if spread == Spread() else _encode(spread),
        ),
    )


def _model_shares(record: RunRecord) -> ModelShares:
    held, wasted = defaultdict[str, float](float), defaultdict[str, float](float)
    for node in record.usage.nodes.values():
        for gpu in node.gpus.values():
            part = 1 / max(gpu.sharers, 1)
            held[gpu.model] += part
            if gpu.utilization is not None and node.mapping is not Mapping.UNPROVEN:
                wasted[gpu.model] += part * (1 - gpu.utilization) * gpu.tallies[Signal.GPU_OBSERVED].total
    for allocation in record.job.nodes:
        read = record.usage.nodes.get(allocation.node)
        if (unread := len(allocation.gpus) - (len(read.gpus) if read else 0)) > 0:
            held[UNKNOWN_MODEL] += unread
    weights = wasted if any(wasted.values()) else held
    all_held, all_wasted = sum(held.values()), sum(weights.values())
    return {model: (held[model] / all_held, weights[model] / all_wasted) for model in held}
