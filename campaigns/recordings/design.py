"""How the classes lie in a recording, and which t-tests that calls for.

The threshold of `TTest.assess` is made for labels from a fair coin. Recorded ones may be
unbalanced, or come in runs, where drift of the set-up passes for a leak.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from leakbench.analysis.grouping import balanced
from leakbench.campaigns.recordings.classes import Labels

Mask = NDArray[np.bool_]
Order = Literal["random", "alternating", "runs", "sorted"]

# At this ratio of the classes the threshold is an eighth too high, and it grows in proportion.
_UNBALANCED = 1.25
_DEVIATIONS = 4.5  # by which an order must differ from a random one


@dataclass(frozen=True)
class Group:
    """The traces of one t-test, and the label that each trace has in it."""

    members: Mask
    labels: Labels


@dataclass(frozen=True)
class Design:
    """`groups` has the halves `first` and `second`. With unbalanced classes it has `balanced`, and
    with classes that are not interleaved, `drift 0` and `drift 1`: early against late in a class.
    If `kept` is given, the groups have only those traces.
    """

    labels: Labels
    order: Order
    groups: dict[str, Group]
    kept: Mask | None = None

    def counts(self, traces: int) -> list[int]:
        """Return the size of each class, among the first `traces` that were recorded."""
        labels = self.labels[:traces]
        tested = labels if self.kept is None else labels[self.kept[:traces]]
        return [int(count) for count in np.bincount(tested, minlength=2)]


def design_of(labels: Labels, seed: int, interleaved: bool = False) -> Design:
    """`interleaved` vouches that the traces were recorded in random order, and sorted later."""
    order = order_of(labels)
    classes = labels == 0, labels == 1
    late = np.zeros(len(labels), np.bool_)
    if order == "sorted":
        for members in classes:
            late[members] = _second_half(int(members.sum()))
    else:
        late = _second_half(len(labels))
    groups = {"first": Group(~late, labels), "second": Group(late, labels)}

    if is_unbalanced(labels):
        groups["balanced"] = Group(balanced(labels, seed), labels)

    if interleaved:
        order = "random"
    elif order in ("runs", "sorted"):
        times = (_late_in_run(labels) if order == "runs" else late).view(np.uint8)
        groups |= {f"drift {n}": Group(members, times) for n, members in enumerate(classes)}
    return Design(labels, order, groups)


def design_among(labels: Labels, kept: Mask, seed: int, interleaved: bool) -> Design:
    """Return the design of the traces that are `kept`, with masks that cover all traces."""
    design, groups = design_of(labels[kept], seed, interleaved), {}
    for name, group in design.groups.items():
        groups[name] = Group(np.zeros_like(kept), np.zeros_like(labels))
        groups[name].members[kept], groups[name].labels[kept] = group.members, group.labels
    return Design(labels, design.order, groups, kept)


def is_unbalanced(labels: Labels) -> bool:
    counts = np.bincount(labels, minlength=2)
    return bool(counts.max() > _UNBALANCED * counts.min())


def _second_half(count: int) -> Mask:
    return np.repeat([False, True], [count // 2, count - count // 2])


def _late_in_run(labels: Labels) -> Mask:
    lengths = np.diff(np.flatnonzero(labels[1:] != labels[:-1]), prepend=-1, append=len(labels) - 1)
    halves = np.stack([lengths // 2, lengths - lengths // 2], axis=1).ravel()
    return np.repeat(np.tile([False, True], len(lengths)), halves)


def order_of(labels: Labels) -> Order:
    """Tell whether one class comes earlier (Wilcoxon's rank sum), or in runs (Wald-Wolfowitz)."""
    count, ones = len(labels), int(labels.sum())
    pairs = ones * (count - ones)
    ranks = int(np.flatnonzero(labels).sum()) - ones * (count - 1) / 2
    if abs(ranks) > _DEVIATIONS * math.sqrt(pairs * (count + 1) / 12):
        return "sorted"
    changes, expected = int(np.count_nonzero(labels[1:] != labels[:-1])), 2 * pairs / count
    # With one rare class the deviation is tiny, and two of its traces can still meet by chance.
    slack = _DEVIATIONS * math.sqrt(expected * (expected - 1) / (count - 1)) + 6
    if changes < expected - slack:
        return "runs"
    return "alternating" if changes > expected + slack else "random"
