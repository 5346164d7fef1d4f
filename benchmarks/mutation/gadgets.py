"""Masked gadgets in Thumb assembly, and an exact oracle of the lines at which one leaks.

The oracle shares no code with leakbench. The gadgets compute bit by bit, so it takes one bit of
each word, as a truth table over all secrets and masks, and follows that through the core.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

ZERO, SCRATCH = "r12", ("sp", 0)
_VARIABLES = 7  # two secrets, their masks, and three random words
_ROWS = 1 << _VARIABLES
_TABLES = [sum(1 << row for row in range(_ROWS) if row >> k & 1) for k in range(_VARIABLES)]
_A, _B, _MASK_A, _MASK_B, *_RANDOM = _TABLES
_ALL = (1 << _ROWS) - 1
_SECRETS = [a & b for a in (_A, _ALL ^ _A) for b in (_B, _ALL ^ _B)]
_SHARES = {("r1", 0): _A ^ _MASK_A, ("r1", 4): _MASK_A, ("r2", 0): _B ^ _MASK_B, ("r2", 4): _MASK_B}

MANIFEST = """
name = "gadget"
function = "gadget"
sources = ["gadget.S"]
platforms = ["cortex-m3", "cortex-m4", "cortex-m33"]
args = [
    { name = "out", role = "output", type = "u32", count = 4 },
    { name = "a", role = "secret", type = "u32", count = 1, shares = 2 },
    { name = "b", role = "secret", type = "u32", count = 1, shares = 2 },
    { name = "random", role = "random", type = "u32", count = 64 },
]
"""
_HEAD = """.syntax unified
.thumb
.global gadget
.type gadget, %function
gadget:
    push {r4-r11, lr}
    mov r12, #0
    push {r12}
"""
_TAIL = "    add sp, #4\n    pop {r4-r11, pc}\n"
FIRST_LINE = _HEAD.count("\n") + 1


class Op(NamedTuple):
    """Holds an `and` or `eor` on registers, or an `ldr` or `str` with a base and an offset."""

    name: str
    register: str
    first: str
    second: str | int
    role: str = ""  # "flush", or "refresh"

    def __str__(self) -> str:
        if isinstance(self.second, int):
            return f"{self.name}.w {self.register}, [{self.first}, #{self.second}]"
        return f"{self.name}.w {self.register}, {self.first}, {self.second}"


def _leaks(table: int) -> bool:
    return len({(table & secrets).bit_count() for secrets in _SECRETS}) > 1


@dataclass
class _Core:
    """Holds what each part of the core may hold. A stored word may have taken either port."""

    held: dict[object, int] = field(
        default_factory=lambda: _SHARES | {("r3", 4 * k): bit for k, bit in enumerate(_RANDOM)}
    )

    def _put(self, part: object, table: int) -> bool:
        old, self.held[part] = self.held.get(part, 0), table
        return _leaks(old ^ table) or _leaks(table)

    def run(self, op: Op) -> set[str]:
        """Run an instruction, and return the elements in which it leaks."""
        held, place = self.held, (op.first, op.second)
        if op.name == "ldr":
            word = held.get(place, 0)
            parts = {"read-bus": "read", "data-bus": "bus", "register": op.register}
            return {name for name, part in parts.items() if self._put(part, word)}
        if op.name == "str":
            word = held.get(op.register, 0)
            found = {"ports"} if any(_leaks(held.get(port, 0) ^ word) for port in "AB") else set()
            others = {
                "write-bus": "write",
                "data-bus": "bus",
                "memory-cell": place,
                "ports": "stored",
            }
            return found | {name for name, part in others.items() if self._put(part, word)}
        a, b = held.get(op.first, 0), held.get(op.second, 0)
        result = a & b if op.name == "and" else a ^ b
        stored = held.pop("stored", 0)
        met = self._put("A", a), self._put("B", b), _leaks(stored ^ a), _leaks(stored ^ b)
        leaking = {
            "ports": any(met),
            "alu-inputs": _leaks(a ^ b),
            "result-bus": self._put("result", result),
            "register": self._put(op.register, result),
        }
        return {name for name, leaks in leaking.items() if leaks}


def leaking_lines(ops: Sequence[Op]) -> set[int]:
    core = _Core()
    return {FIRST_LINE + k for k, op in enumerate(ops) if core.run(op)}


def _flush_before(op: Op, element: str) -> Op:
    """Return the instruction that the remedy for an element puts before one that leaks there."""
    if element in ("read-bus", "data-bus", "write-bus"):
        return Op("str" if element == "write-bus" else "ldr", ZERO, *SCRATCH, "flush")
    if element == "memory-cell":
        return Op("str", ZERO, op.first, op.second, "flush")
    return Op("and", op.register if element == "register" else ZERO, ZERO, ZERO, "flush")


def _with_flushes(ops: Sequence[Op]) -> list[Op]:
    """Return the instructions with a flush wherever the oracle finds a leak without one."""
    core, flushed = _Core(), []
    for op in ops:
        for _ in range(4):
            if found := _Core(dict(core.held)).run(op):
                flushed.append(_flush_before(op, min(found)))
                core.run(flushed[-1])
        core.run(op)
        flushed.append(op)
    return flushed


def _product(
    rng: random.Random, x: Sequence[str], y: Sequence[str], to: Sequence[str], word: int
) -> Iterator[Op]:
    """Yield the AND of Ishai, Sahai and Wagner on two shares, with operands in any order."""

    def either(name: str, result: str, *operands: str) -> Op:
        return Op(name, result, *rng.sample(operands, 2))

    yield Op("ldr", "r10", "r3", 4 * word)
    yield either("and", to[0], x[0], y[0])
    yield either("eor", to[0], to[0], "r10")
    for i, j in rng.sample([(0, 1), (1, 0)], 2):
        yield either("and", "r11", x[i], y[j])
        yield either("eor", "r10", "r10", "r11")
    yield either("and", to[1], x[1], y[1])
    yield either("eor", to[1], to[1], "r10")


def gadget(seed: int, repeats: int = 1) -> list[Op]:
    """Return a gadget in which the oracle finds no leak, and that does its work `repeats` times.

    It computes p = a AND b, and then p AND p, for which one copy of p must be refreshed.
    """
    rng = random.Random(seed)
    a, b, p = ("r4", "r5"), ("r6", "r7"), ("r8", "r9")
    loads = [Op("ldr", r, *place) for r, place in zip((*a, *b), _SHARES, strict=True)]
    ops = [*rng.sample(loads, 4), *_product(rng, a, b, p, 0), Op("ldr", "lr", "r3", 4)]
    ops += [Op("eor", copy, share, "lr", "refresh") for copy, share in zip(a, p, strict=True)]
    ops += _product(rng, p, a, b, 2)
    ops += rng.sample([Op("str", r, "r0", 4 * k) for k, r in enumerate((*p, *b))], 4)
    return [*_with_flushes(ops * repeats), Op("and", ZERO, ZERO, ZERO)]


def source(ops: Sequence[Op]) -> str:
    return _HEAD + "".join(f"    {op}\n" for op in ops) + _TAIL
