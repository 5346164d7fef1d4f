"""Finds the order and balance of a recording's classes, and the groups of traces to test.

The threshold of `TTest.assess` is made for labels from a fair coin. Recorded ones may be
unbalanced, or come in runs, where drift of the set-up passes for a leak.
"""

import math
from dataclasses import dataclass

import numpy as np

from leakbench.analysis.grouping import Mask, balanced
from leakbench.capture.recordings.labels import Labels
from leakbench.capture.source import ClassOrder

# At this ratio of the classes the threshold is an eighth too high, and it grows in proportion.
_UNBALANCED = 1.25
_DEVIATIONS = 4.5  # the standard deviations by which an order must differ from a random one


@dataclass(frozen=True)
class Group:
    """Selects the traces of one t-test, and gives the label that each trace has in it."""

    members: Mask
    labels: Labels


@dataclass(frozen=True)
class ClassLayout:
    """Sorts the traces of a recording into groups.

    `groups` has the halves `first` and `second`. With unbalanced classes it has `balanced`, and
    with classes that are not interleaved, `drift 0` and `drift 1`: early against late in a class.
    """

    labels: Labels
    order: ClassOrder | None  # None if leakbench chose the labels by a fair coin
    groups: dict[str, Group]


def layout_of(labels: Labels, seed: int, interleaved: bool = False) -> ClassLayout:
    """Return the order of the classes, and the groups of traces to test.

    `interleaved` asserts that the traces were recorded in random order, even if sorted later.
    """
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
    return ClassLayout(labels, order, groups)


def layout_among(labels: Labels, kept: Mask, seed: int, interleaved: bool) -> ClassLayout:
    """Return the layout of the traces that are `kept`, with masks that cover all traces."""
    layout, groups = layout_of(labels[kept], seed, interleaved), {}
    for name, group in layout.groups.items():
        groups[name] = Group(np.zeros_like(kept), np.zeros_like(labels))
        groups[name].members[kept], groups[name].labels[kept] = group.members, group.labels
    return ClassLayout(labels, layout.order, groups)


def alternating_halves(labels: Labels, kept: Mask | None) -> ClassLayout:
    """Return a layout whose halves take the kept traces by turns, as those of a board do."""
    kept = np.ones(len(labels), np.bool_) if kept is None else kept
    odd = kept.cumsum() % 2 == 1
    return ClassLayout(
        labels, None, {"first": Group(kept & odd, labels), "second": Group(kept & ~odd, labels)}
    )


def is_unbalanced(labels: Labels) -> bool:
    counts = np.bincount(labels, minlength=2)
    return bool(counts.max() > _UNBALANCED * counts.min())


def _second_half(count: int) -> Mask:
    return np.repeat([False, True], [count // 2, count - count // 2])


def _late_in_run(labels: Labels) -> Mask:
    """Return a mask of the traces that are in the second half of their run of equal labels."""
    lengths = np.diff(np.flatnonzero(labels[1:] != labels[:-1]), prepend=-1, append=len(labels) - 1)
    halves = np.stack([lengths // 2, lengths - lengths // 2], axis=1).ravel()
    return np.repeat(np.tile([False, True], len(lengths)), halves)


def order_of(labels: Labels) -> ClassOrder:
    """Return whether the classes are sorted, in runs, alternating or in random order.

    Wilcoxon's rank-sum test finds a class that comes earlier, and the Wald-Wolfowitz test finds
    runs.
    """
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
