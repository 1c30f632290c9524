"""Small PyTorch trials under Optuna: one at a time, or in `threads` (`n_jobs=2`). Fixed: in two processes."""

import multiprocessing
import time

import optuna
import torch
from common import FIXED, VARIANT, measure
from models import trainer

STEPS = 200


def objective(trial):
    step = trainer(trial.suggest_int("width", 32, 34), 64)
    return min(step() for _ in range(STEPS))


def search(until):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler())
    study.optimize(objective, n_jobs=2 if VARIANT == "threads" else 1, timeout=until - time.monotonic())
    return STEPS * len(study.trials)


optuna.logging.set_verbosity(optuna.logging.ERROR)
torch.set_num_threads(1)
if FIXED:
    with multiprocessing.get_context("fork").Pool(2) as pool:
        measure(lambda until: sum(pool.map(search, [until] * 2)))
else:
    measure(search)
