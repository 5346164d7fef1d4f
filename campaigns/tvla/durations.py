"""Finds whether lengths depend on the secret, for traces whose paths are not known."""

import math

import numpy as np

from leakbench.analysis.moments import Lengths
from leakbench.analysis.significance import unequal_lengths
from leakbench.capture.source import TimingModel
from leakbench.targets.inputs import HELD, Numbers

_SCREENED, _TRIALS = 256, 4
_SUSPECTS, _REPLAYS = 4, 256
_FIRST_TRIAL, _FIRST_REPLAY = 1 << 58, 1 << 59  # trace numbers that no test reaches


def lengths_leak(lengths: Lengths, model: TimingModel | None, alpha: float) -> bool | None:
    """Return whether the classes differ in length, or None if they may, too rarely to tell."""
    fixed, fresh = lengths.classes
    if len(lengths.distinct) < 2 or not fixed:
        return False
    unclear = None if min(len(fixed), len(fresh)) == 1 else False
    if not model:
        return unequal_lengths(lengths, alpha) or unclear
    unseen = [length for length in fresh if length not in fixed]
    if model.only_secrets_vary and len(fixed) == 1:
        # A length that the emulator cannot confirm may be a glitch, which falls in either class.
        enough = -math.log2(alpha) if model.is_constant else 1
        return sum(fresh[length] for length in unseen) >= enough or None
    if unequal_lengths(lengths, alpha / 2):
        return True
    if model.is_constant or not unseen:
        return unclear
    witnesses = np.flatnonzero(np.isin(model.measured(), unseen))
    return _replays_differ(model, witnesses[:_SCREENED].tolist(), alpha / 2)


def _replays_differ(model: TimingModel, witnesses: list[int], alpha: float) -> bool:
    """Test the secrets of calls with a rare length against the fixed ones, in the emulator."""

    def cycles(traces: Numbers, reference_calls: Numbers) -> Numbers:
        return model.cycles_of(model.inputs.frames(traces, reference_calls))

    trials = np.arange(_TRIALS) + _FIRST_TRIAL
    usual = cycles(trials, np.full(_TRIALS, HELD))
    witnesses.sort(key=lambda w: -np.count_nonzero(cycles(trials, np.full(_TRIALS, w)) != usual))
    for i, suspect in enumerate(witnesses[:_SUSPECTS]):
        traces = np.arange(_REPLAYS) + _FIRST_REPLAY + i * _REPLAYS
        labels, lengths = model.inputs.labels(traces), Lengths()
        lengths.add(cycles(traces, np.where(labels, suspect, HELD)), labels)
        if unequal_lengths(lengths, alpha / _SUSPECTS):
            return True
    return False
