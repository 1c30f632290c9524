"""Optuna's own sampler fits a curve, on the one CPU that was meant."""

import os
import time

from common import measure

os.environ["OMP_NUM_THREADS"] = "1"

import optuna


def objective(trial):
    slope, offset = trial.suggest_float("slope", -5, 5), trial.suggest_float("offset", -5, 5)
    return sum((slope * x + offset - (2 * x + 1)) ** 2 for x in range(10_000))


def search(until):
    study = optuna.create_study()
    study.optimize(objective, timeout=until - time.monotonic())
    return len(study.trials)


optuna.logging.set_verbosity(optuna.logging.ERROR)
measure(search)
