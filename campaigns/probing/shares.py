"""Finds the shares from which the two words of a probe are made, by changing one at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from leakbench.campaigns.probing.causes import Cause
from leakbench.errors import KernelError
from leakbench.simulator.emulator import Emulator
from leakbench.simulator.probes import KEY, Choice, Probes, batch_size
from leakbench.targets.inputs import Frames, Inputs

_FIRST_CALL = 1 << 56  # a number that no test reaches
_TRIALS = 12  # for each share; a word of one bit changes in only some
_MOST_CALLS = 1024

Share = tuple[str, int]  # an argument's name, and the number of a share; 0 if it has no shares


@dataclass(frozen=True)
class Made:
    """Holds the shares on which the earlier and the later word of a probe depend."""

    earlier: frozenset[Share] = frozenset()
    later: frozenset[Share] = frozenset()


def _changed(inputs: Inputs, shares: Sequence[Share], trials: int) -> Frames:
    """Return `trials` calls, and then those again with each share in turn drawn anew."""
    numbers = np.arange(2 * trials, dtype=np.int64) + _FIRST_CALL
    usual, others = inputs.frames(numbers[:trials], numbers[:trials]), numbers[trials:]
    other, arguments = inputs.frames(others, others), {a.name: a for a in inputs.manifest.slots}
    frames = np.zeros((1 + len(shares)) * trials, inputs.dtype)
    for k, part in enumerate(np.split(frames, 1 + len(shares))):
        part[:] = usual
        if k:
            name, share = shares[k - 1]
            argument = arguments[name]
            own = argument.share_positions()[share] if argument.shares > 1 else slice(None)
            part[name][:, own] = other[name][:, own]
    return frames


def made_from(emulator: Emulator, causes: Sequence[Cause]) -> dict[Cause, Made]:
    """Return the shares behind each cause. All causes must be of single probes, or all of pairs."""
    inputs = emulator.inputs
    secrets = [each for each in inputs.manifest.slots if each.name in inputs.manifest.tested]
    shares = [(secret.name, share) for secret in secrets for share in range(secret.shares)]
    trials = max(1, min(_TRIALS, _MOST_CALLS // (1 + len(shares))))
    pairs = [cause.key for cause in causes if cause.kind == "pair"]
    choice = Choice(
        sites=[cause.site for cause in causes],
        keep_words=True,
        window=max((pair.distance + 1 for pair in pairs), default=0),
        paired={test for pair in pairs for test in (pair.test, pair.earlier)},
    )

    def batches() -> Iterator[tuple[Frames, bool]]:
        frames, size = _changed(inputs, shares, trials), batch_size(inputs)
        return ((frames[first : first + size], True) for first in range(0, len(frames), size))

    probes = Probes(emulator, choice)
    try:
        probes.add(batches)
    except KernelError:  # other shares make another secret, which the function may refuse
        return {}
    words, found = probes.words, {}
    words = words[np.isin(words["test"], [cause.key.test for cause in causes])]
    for cause in causes:
        own = words[np.all([words[n] == v for n, v in zip(KEY, cause.key, strict=True)], axis=0)]
        made = np.zeros((1 + len(shares), trials), np.bool_)  # a call may take another path
        made.flat[own["call"]], sides = True, []
        for side in ("old", "value"):
            table = np.zeros(made.shape, np.uint64)
            table.flat[own["call"]] = own[side]
            changes = ((table[1:] != table[0]) & made[1:] & made[0]).any(axis=1)
            sides.append(frozenset(share for k, share in enumerate(shares) if changes[k]))
        found[cause] = Made(*sides)
    return found
