"""Draws the arguments of each call, from the seed and the trace's number alone.

The arguments and the return value of one call make a *frame*: one record of a structured array.
Each field of it is a *slot*. This module writes the *plan*, which says how each slot is drawn, and
targets/src/harness/lb_plan.h draws from it.
"""

import itertools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakbench.errors import KernelError
from leakbench.targets import _inputs
from leakbench.targets.manifests.arguments import Argument, Held, dtype_of
from leakbench.targets.manifests.manifest import CLASS, MAX_SLOTS, SEED, Manifest

Frames = NDArray[np.void]
Numbers = NDArray[np.int64]
# The fixed values of one test, by argument. An argument that is left out is fixed at a seeded draw.
Case = Mapping[str, Held]

RETURN = "return"
HELD = -1  # the reference call that stands for the fixed secrets

# These follow the enum and the sizes of lb_plan and lb_slot in lb_plan.h.
_VARIES = {"never": 1, "by-class": 2, "always": 3}
_PLAN_WORDS = 5 + 15 * (1 + MAX_SLOTS)


def cases_of(manifest: Manifest) -> list[Case]:
    """Return every combination of the manifest's fixed values.

    Shared secrets without one are also held at zero, since a typical value can sit at the average
    weight and hide a leak.
    """
    axes: list[list[dict[str, Held]]] = [
        [{} if isinstance(value, str) else {argument.name: value} for value in argument.held_values]
        for argument in manifest.slots
        if argument.held_values
    ]
    zeros: dict[str, Held] = {
        secret.name: 0
        for secret in manifest.secrets
        if secret.shares > 1 and not secret.held_values
        if secret.bounds[0] <= 0 <= secret.bounds[1]
    }
    if zeros:
        axes.append([{}, zeros])
    return [
        {name: value for choice in choices for name, value in choice.items()}
        for choices in itertools.product(*axes)
    ]


def describe_case(manifest: Manifest, case: Case) -> str:
    """Describe the fixed class of a case: its secrets, and whatever differs between cases."""
    parts = []
    for argument in manifest.slots:
        if argument.name in manifest.tested or len(argument.held_values) > 1:
            value = case.get(
                argument.name, "fresh" if argument.variation == "always" else "a seeded draw"
            )
            if isinstance(value, list):
                index = argument.held_values.index(value)
                value = (
                    Path(argument.file[index]).name
                    if argument.file
                    else f"list {index + 1} of the manifest"
                )
            parts.append(f"{argument.name} = {value}")
    return ", ".join(parts)


def _words(values: Any, dtype: np.dtype[Any]) -> NDArray[np.uint64]:
    """Return values as 64-bit words: floats by their bits, integers sign-extended."""
    if dtype.kind == "f":
        return np.array(values, dtype).view(f"<u{dtype.itemsize}").astype(np.uint64)
    return np.array([value % 2**64 for value in values], np.uint64)


def _distribution(argument: Argument) -> list[int]:
    """Return the `kind`, `low` and `span` fields of an argument's lb_slot."""
    low, high = argument.bounds
    if not argument.is_float:
        return [0, int(low) % 2**64, int(high - low)]
    if not argument.range:
        return [2, 0, 0]
    return [1, *_words([low, high - low], np.dtype("<f8")).tolist()]


def _sharing(argument: Argument, dtype: np.dtype[Any]) -> NDArray[np.uint64]:
    """Return the words of an argument's lb_sharing, and of the positions that follow it."""
    size = argument.modulus or 1 << (argument.bits or 8 * dtype.itemsize)
    how = np.array([bool(argument.modulus), size - 1], np.uint64)
    return np.concatenate([how, argument.share_positions().ravel().astype(np.uint64)])


class Inputs:
    """Draws the frames of one test: one manifest, seed and case, for one pointer size."""

    def __init__(
        self, manifest: Manifest, pointer_size: int, seed: int, case: Case, varying: str = ""
    ) -> None:
        """Write the plan. The slot named `varying` varies by class, whatever the manifest says."""
        self.manifest, self.pointer_size, self.seed, self.case = manifest, pointer_size, seed, case
        returned = dtype_of(manifest.returns or "u8", pointer_size)
        fields: dict[str, tuple[Any, int]] = {RETURN: (returned, 0)}
        slots = [0, 0, 0, returned.itemsize, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0]
        held = np.zeros(0, np.uint64)
        end = 8
        for argument in manifest.slots:
            dtype, count = dtype_of(argument.type, pointer_size), argument.count or 1
            pointer = argument.count is not None
            # Buffers are aligned for vector code, and followed by room for a canary.
            offset = end + -end % (64 if pointer else 8)
            end = offset + argument.elements * dtype.itemsize + pointer
            fields[argument.name] = ((dtype, (argument.elements,)), offset)
            kind, low, span = _distribution(argument)
            value = case.get(argument.name)
            variation = "by-class" if argument.name == varying else argument.variation
            slots += [
                _VARIES[variation] * (argument.role != "output"),
                kind,
                offset,
                dtype.itemsize,
                count,
                pointer | (argument.elements - count * argument.shares) * dtype.itemsize << 32,
            ]
            sharing = 0 if argument.has_plain_shares else _PLAN_WORDS + len(held)
            held = np.concatenate([held, _sharing(argument, dtype)]) if sharing else held
            slots += [low, span, argument.shares, (argument.modulus or 0) % 2**64]
            slots.append(argument.zero_masks | sharing << 32)
            slots.append(0 if value is None else _PLAN_WORDS + len(held))
            if value is not None:
                words = _words(value if isinstance(value, list) else [value], dtype)
                held = np.concatenate([held, np.broadcast_to(words, count)])
            secrecy = 2 if argument.name == SEED else argument.role == "secret"
            slots += [secrecy, _PLAN_WORDS + len(held), len(argument.spans)]
            held = np.concatenate([held, np.array(argument.spans, np.uint64).ravel()])
        formats, offsets = zip(*fields.values(), strict=True)
        self.dtype = np.dtype(
            {"names": [*fields], "formats": formats, "offsets": offsets, "itemsize": end + -end % 8}
        )
        expected = np.array(manifest.expect_return or 0, returned).view(f"<u{returned.itemsize}")
        head = [seed, self.dtype.itemsize, len(fields), manifest.expect_return is not None]
        words = np.array([*head, int(expected), *slots], np.uint64)
        self.plan = np.concatenate([np.pad(words, (0, _PLAN_WORDS - len(words))), held])

    def offset(self, name: str) -> int:
        assert self.dtype.fields
        return int(self.dtype.fields[name][1])

    def labels(self, traces: Numbers) -> NDArray[np.uint8]:
        """Return each trace's class: 0 has the fixed secrets, and 1 fresh ones."""
        labels = np.zeros(len(traces), np.uint8)
        _inputs.classes(self.seed, traces, labels)
        return labels

    def reference_calls(self, traces: Numbers) -> Numbers:
        """Return the call that each trace takes its secrets from: itself, or HELD in class 0."""
        return np.where(self.labels(traces), traces, HELD)

    def frames(self, traces: Numbers, reference_calls: Numbers) -> Frames:
        """Return the frames of `traces`, each with the secrets of its reference call."""
        frames = np.zeros(len(traces), self.dtype)
        _inputs.draw(self.plan, traces, reference_calls, as_bytes(frames))
        return frames

    def sample(self, count: int) -> Frames:
        """Return `count` frames: the first with the fixed secrets, the rest with fresh ones."""
        traces = np.arange(count, dtype=np.int64)
        return self.frames(traces, np.where(traces, traces, HELD))

    def differing_in(self, secret: str, count: int) -> tuple[Frames, Frames]:
        """Return two sets of frames that differ in one secret, its masks and `prepare`'s seed."""
        traces = np.arange(count, dtype=np.int64)
        inputs = Inputs(self.manifest, self.pointer_size, self.seed, self.case, varying=secret)
        fixed, fresh = (
            inputs.frames(traces + count, np.full(count, HELD)),
            inputs.frames(traces, traces),
        )
        fixed_alone = fresh.copy()
        for name in (secret, CLASS, SEED) if self.manifest.prepare else (secret,):
            fixed_alone[name] = fixed[name]
        return fixed_alone, fresh

    def check_returns(self, frames: Frames) -> None:
        """Raise KernelError if a call returned something other than the manifest expects."""
        if self.manifest.expect_return is not None:
            returned = frames[RETURN]
            wrong = returned[returned != np.array(self.manifest.expect_return, returned.dtype)]
            if wrong.size:
                when = f"in {wrong.size} of {len(frames)} calls" if frames[1:].size else "in a call"
                raise self.wrong_return(wrong[0], when)

    def wrong_return(self, value: object, when: str) -> KernelError:
        return KernelError(
            f"{self.manifest.function} returned {value} {when}, and the manifest expects "
            f"{self.manifest.expect_return}: a call that gives up early tests nothing"
        )


def as_bytes(frames: Frames) -> NDArray[np.uint8]:
    """Return a view of the frames with one row of bytes per frame."""
    return frames.view(np.uint8).reshape(len(frames), frames.dtype.itemsize)


def first_difference(
    ours: Frames, theirs: Frames, names: Iterable[str]
) -> tuple[str, int, int] | None:
    """Return the field, frame and element at which two platforms' results first differ.

    Floats may differ by rounding, since one platform fuses a multiplication and an addition.
    """
    for name in names:
        a, b = ours[name].reshape(len(ours), -1), theirs[name].reshape(len(ours), -1)
        same = a == b
        if a.dtype.kind == "f":
            slack = 1024 * np.finfo(a.dtype).eps
            scale = np.abs(b, where=np.isfinite(b), out=np.zeros_like(b)).max(1, keepdims=True)
            with np.errstate(all="ignore"):
                same |= (np.abs(a - b) <= slack * scale) | (np.isnan(a) & np.isnan(b))
        if not same.all():
            frame, element = np.argwhere(~same)[0].tolist()
            return name, frame, element
    return None
