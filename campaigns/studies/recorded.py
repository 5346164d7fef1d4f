"""Presents a recording of traces as the calls of a study."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from leakbench.analysis.grouping import Mask
from leakbench.analysis.moments import Counts
from leakbench.campaigns.studies.calls import (
    MOST_CALLS,
    OUTPUT,
    Array,
    Block,
    InputMode,
    Key,
    Notes,
)
from leakbench.capture.recordings.labels import label_table
from leakbench.capture.recordings.layout import order_of
from leakbench.capture.recordings.recording import Recording
from leakbench.capture.recordings.source import RecordedSource
from leakbench.errors import InputError
from leakbench.results import Channel
from leakbench.subjects import Secret

LABELS = "labels"
_MOST_INPUT_BYTES = 1 << 30
_NOT_INTERLEAVED = (
    "The traces are not in random order, so a change in the set-up could explain it. If they "
    "were, and have been sorted since, give --interleaved."
)


def _select_traces(recording: Recording, kept: Mask) -> Recording:
    """Return a recording of the samples alone, of the traces that are `kept`."""
    return Recording(recording.path, recording.samples.where(kept))


class RecordedCalls:
    """Implements CallSource, Calls and Traces for a recording, which is a single set of calls.

    If the source keeps only some of its traces, they are numbered from 0.
    """

    can_acquire, noise = False, 0.0

    def __init__(
        self,
        source: RecordedSource,
        labels: tuple[Path | None, str | None],
        interleaved: bool,
        taken: Callable[[int], None],
    ) -> None:
        recording, window, kept = source.recording, source.samples, source.kept
        self._source, self._recording, self._window = source, recording, window
        self._labels, self._interleaved, self._taken = labels, interleaved, taken
        self._kept = np.ones(recording.samples.rows, np.bool_) if kept is None else kept
        self._samples = recording if kept is None else _select_traces(recording, kept)
        lengths = source.lengths
        self._lengths = None if lengths is None else lengths[self._kept]
        self._cycles = None if recording.cycles is None else recording.cycles[self._kept]
        self._padding: Array | None = None
        self.count, self.simulated = self._samples.samples.rows, recording.simulated
        self.width, self.start = len(window), window.start
        if self.count > MOST_CALLS:
            raise InputError(f"a study takes at most {MOST_CALLS:,} traces")
        suffix = "".join(f" {note}" for note in source.notes("used"))
        self.notes = Notes(summary_suffix=suffix, undetectable=recording.doubt)

    def calls(self, draw: InputMode) -> list["RecordedCalls"]:
        return [self]

    def pilot(self, draw: InputMode, count: int) -> "RecordedCalls":
        raise InputError("a recording has no further calls")

    def classes(self) -> tuple[NDArray[np.uint8], Mask]:
        layout = self._source.layout
        if layout.order in ("runs", "sorted"):
            self.notes.confounded = _NOT_INTERLEAVED
        balanced = layout.groups.get("balanced")
        members = balanced.members[self._kept] if balanced else np.ones(self.count, np.bool_)
        return layout.labels[self._kept], members

    def check_order(self, values: Array) -> None:
        if values.size and values.min() < values.max() and not self._interleaved:
            cut = min(np.median(values), np.unique(values)[-2])
            if order_of((values > cut).astype(np.uint8)) in ("runs", "sorted"):
                self.notes.confounded = _NOT_INTERLEAVED

    def call_features(self, channel: Channel) -> dict[str, Array]:
        lengths = self._cycles if self._lengths is None else self._lengths
        return {} if lengths is None else {"length": lengths}

    def elements(self, secrets: Sequence[Secret]) -> list[Array]:
        return [self._element(secret) for secret in secrets]

    def _element(self, secret: Secret) -> Array:
        recording, (file, field), name = self._recording, self._labels, secret.name
        if name == LABELS and file:
            table = label_table(recording, file, field, values=True)
        else:
            known = name in recording.fields or name in recording.parts
            if name == LABELS and field:
                name = field
            elif name in (LABELS, OUTPUT) and not known:
                name = next(iter(recording.named("labels" if name == LABELS else "output")), name)
            table = recording.field(name)
        if secret.element >= table.width:
            raise InputError(f"there is no `{secret.text}`: the last element is {table.width - 1}")
        return table.part(secret.element, secret.element + 1).whole()[self._kept]

    def observed(self, names: Sequence[str]) -> list[Counts]:
        cycles = self._cycles
        if cycles is None or set(names) - {"cycles"}:
            raise InputError(
                f"{self._recording.path} does not record {', '.join(names)}: only a board's store "
                "has cycles, and only the emulator sees paths and addresses"
            )
        return [cycles for _ in names]

    def site_of(self, observed: str) -> None:
        return None

    def traces(self, by_visit: bool, noiseless: bool = False) -> "RecordedCalls":
        return self

    def blocks(self, channels: Sequence[Channel], wanted: Mask | None = None) -> Iterator[Block]:
        done, first, varies = 0, None, False
        for block in self._samples.blocks(self._window):
            rows, done = np.arange(done, done + len(block)), done + len(block)
            first = block[0].copy() if first is None else first
            varies = varies or bool((block != first).any())
            block = self._padded(block, rows)
            if wanted is not None:
                rows, block = rows[wanted[rows]], block[wanted[rows]]
            if rows.size:
                yield rows, dict.fromkeys(channels, block)
            self._taken(done)
        if not varies:
            self.notes.undetectable = "All traces are the same, so no leak could stand out."

    def _padded(self, block: Array, rows: Counts) -> Array:
        """Pad short traces with the first block's mean, which adds no noise."""
        if self._lengths is None:
            return block
        present = np.arange(self._window.start, self._window.stop) < self._lengths[rows, None]
        if self._padding is None:
            means = np.where(present, block, 0).sum(axis=0, dtype=np.float64)
            means = np.where(
                present.any(axis=0),
                means / present.sum(axis=0).clip(1),
                means.sum() / max(present.sum(), 1),
            )
            self._padding = (means if block.dtype.kind == "f" else means.round()).astype(
                block.dtype
            )
        return np.where(present, block, self._padding)

    def site(self, sample: int) -> None:
        return None

    def key(self, name: str | None) -> Key:
        recording = self._recording
        name = name or next(iter(recording.named("key")), None)
        # A store's `inputs` are known by the names of their parts, which are the arguments.
        arguments = recording.parts if "inputs" in recording.fields else {}
        fields = [key for key in arguments or recording.fields if key != name]
        tables = {key: recording.field(key) for key in [*fields, *filter(None, [name])]}
        tables = {
            key: t
            for key, t in tables.items()
            if t.width and (t.dtype.kind in "biuf" or key == name)
        }
        if sum(t.rows * t.width * t.dtype.itemsize for t in tables.values()) > _MOST_INPUT_BYTES:
            raise InputError(f"the fields of {recording.path} pass the limit of 1 GiB")
        inputs = {
            key: np.concatenate([*table.blocks()])[self._kept] for key, table in tables.items()
        }
        truth = inputs.pop(name) if name else None
        for role in ("input", "output"):
            if found := [key for key in recording.named(role) if key in inputs]:
                inputs.setdefault(role, inputs[found[0]])
        if truth is None and "input" not in inputs:
            raise InputError(f"name the key's field with --secret. {recording.listing}")
        like = inputs["input"] if truth is None else truth
        if like.dtype.kind not in "iu":
            raise InputError(f"`{name or 'input'}` must hold integers, not {like.dtype}")
        is_bytes = 0 <= like.min() <= like.max() <= 255
        return Key(name or "the key", inputs, truth, like.shape[1], (0, 255) if is_bytes else None)

    def shares(self) -> list[Array]:
        return []
