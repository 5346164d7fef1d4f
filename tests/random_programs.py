"""Seeded random programs with few bits of input, and what Unicorn does with every input.

The programs are meant to mislead a prover: values cancel, masks happen to be zero, and branches
are taken for one input.
"""

import itertools
import random
from dataclasses import dataclass

import numpy as np
from support import arg, assembly

from leakbench.simulator.emulator import Emulator
from leakbench.targets.inputs import Inputs

LOG = 8  # words of output: the declassified value, then the operands of divisions
_HEAD = """#include "leakbench.h"
static inline uint32_t hide(uint32_t x) { __asm__ volatile("" : "+r"(x)); return x; }
static const volatile uint8_t table[64] = {%s};
void f(const uint8_t *key, const uint8_t *mode, volatile uint32_t *log) {
volatile uint8_t ram[8] = {0};
uint32_t k = *key, p = *mode, a = hide(k), b = hide(p), c = hide(%d);
"""


class _C:
    """Writes C. In a `careful` program, most values that could leak are ones that cancel."""

    def __init__(self, rng, divides):
        self.rng, self.careful, self.logged = rng, rng.random() < 0.75, 1 if divides else LOG

    def number(self):
        return self.rng.choice([0, 1, 2, 3, 7, 8, 15, 16, 128, 255, self.rng.randrange(64)])

    def value(self, names="kpabc", depth=2):
        rng = self.rng
        if not depth or rng.random() < 0.25:
            return rng.choice([*names, *names, f"{self.number()}u"])
        x, y = (self.value(names, depth - 1) for _ in "xy")
        forms = [f"({x} {op} {y})" for op in ("+", "-", "^", "&", "|", "*")]
        forms += [f"({x} {op} ({y} & 7))" for op in ("<<", ">>")]
        forms += [f"hide(0u - ({x} {op} {y}))" for op in ("==", "<")]
        return rng.choice(
            [*forms, f"(uint32_t)(int8_t){x}", f"(uint32_t)table[{self.public()} & 63]"]
        )

    def public(self):
        return self.value("pb", 1)

    def steering(self):
        """Return a value that decides a branch or an address."""
        rng, x, y, n = self.rng, self.value(), self.public(), self.number()
        cancelling = [
            y,
            f"(hide({x} ^ {y}) ^ hide({x}))",
            f"(hide({x} + {y}) - hide({x}))",
            f"(hide({x}) & hide(~{x}))",
            f"(hide({x} * 2) & 1)",
            f"(hide(hide({x}) * hide({x} + 1)) & 1)",
        ]
        rare = [
            f"({x} & hide(0u - ({y} == {n})))",
            f"hide(hide(k) == {n} && hide(p) == {self.number()})",
            f"({x} * hide(p == {n}))",
            f"(hide(k) >> hide({rng.randrange(4, 9)}))",
            f"ram[{y} & 7]",
        ]
        return rng.choice(cancelling * 4 + rare if self.careful else [x, x, *cancelling, *rare])

    def statement(self, depth=2):
        rng = self.rng
        kinds = [
            "assign",
            "assign",
            "store",
            "load",
            "divide",
            *["if", "if", "for", "switch"][: 4 * depth],
        ]
        kind = rng.choice(kinds)
        if kind == "store":
            return f"ram[{self.steering()} & 7] = {self.value()};"
        if kind == "load":
            return f"{rng.choice('ac')} ^= {rng.choice(['table', 'ram'])}[{self.steering()} & 7];"
        if kind == "divide" and self.logged < LOG and depth == 2:
            self.logged += 1
            return (
                f"c = hide({self.steering()}); log[{self.logged - 1}] = c; c = hide(c / hide(5));"
            )
        if kind == "if":
            test = f"{self.steering()} {rng.choice(['==', '<', '&'])} {self.number()}u"
            return f"if ({test}) {{\n{self.block(depth)}\n}} else {{\n{self.block(depth)}\n}}"
        if kind == "for":
            limit = f"{self.steering()} & 3"
            return f"for (uint32_t i = 0, n = {limit}; i < n; i++) {{\n{self.block(depth)}\n}}"
        if kind == "switch":
            cases = "".join(f"case {i}: {self.block(1)} break;\n" for i in range(5))
            return f"switch ({self.steering()} & 7) {{\n{cases}}}"
        name = rng.choice("abc")
        return f"{name} = {self.public() if name == 'b' else self.value()};"

    def block(self, depth):
        return f'__asm__ volatile("nop");\n{self.statement(depth - 1)}'

    def program(self):
        rng = self.rng
        head = _HEAD % (", ".join(str(rng.randrange(256)) for _ in range(64)), self.number())
        if rng.random() < 0.3:  # nothing can leak before this, so one class serves the whole call
            shown = rng.choice(["k", "k >> 2", "k * p", "k + p >> 1", "(k ^ 5) - 1 >> 30"])
            head += f'b = ({shown}) & 3; log[0] = b; LB_DECLASSIFY(b, "it is announced");\n'
        body = "\n".join(self.statement() for _ in range(rng.randint(1, 4)))
        return f"{head}{body}\nram[0] = a ^ b ^ c;\n}}\n"


def _thumb(rng):
    """Return Thumb code with flags, IT blocks and packed values. r4 begins as the secret."""
    registers, lines = ["r4", "r5", "r6", "r7"], []
    conditions = ["eq", "ne", "cs", "cc", "mi", "pl", "hi", "ls", "ge", "lt"]

    def computing(condition=""):
        d, a, b = (rng.choice(registers) for _ in "dab")
        name = rng.choice(["add", "sub", "eor", "and", "orr", "bic", "adc", "sbc", "lsl", "ror"])
        flags = "" if condition else rng.choice(["", "s"])
        return rng.choice(
            [
                *[
                    f"{name}{flags}{condition} {d}, {a}, {each}"
                    for each in (b, b, f"#{rng.randint(1, 9)}")
                ],
                f"{rng.choice(['uadd8', 'sel', 'usub16', 'uqsub8'])}{condition} {d}, {a}, {b}",
                f"{rng.choice(['clz', 'rev', 'sxtb', 'mvn', 'mov'])}{condition} {d}, {a}",
                f"mov{condition} {d}, #{rng.randrange(4)}",
            ]
        )

    for _ in range(rng.randint(3, 9)):
        a, b, condition = rng.choice(registers), rng.choice(registers), rng.choice(conditions)
        test = f"cmp {a}, {rng.choice([b, f'#{rng.randrange(20)}'])}"
        lines += rng.choice(
            [
                *[[computing()]] * 3,
                [f"eor r3, {a}, {b}", f"eor {a}, r3, {a}"],
                [test, f"it {condition}", computing(condition)],
                [f"it {condition}", computing(condition)],
                [f"strb {a}, [sp, #{rng.randrange(8)}]", f"ldrh {b}, [sp, #{rng.randrange(7)}]"],
                [f"vmov s0, {a}", "vcvt.f32.u32 s0, s0", "vcvt.u32.f32 s0, s0", f"vmov {b}, s0"],
                [test, f"b{condition} 1f", computing(), "1:"],
                [test, f"it {condition}", f"ldr{condition} {b}, [sp, #4]"],
                [f"and r3, {a}, #7", f"{rng.choice(['ldrb', 'strb'])} {b}, [sp, r3]"],
            ]
        )
    start = "push {r4-r7}; sub sp, #8; ldrb r4, [r0]; ldrb r5, [r1]; movs r6, #3; mov r7, r5"
    return "\n".join([*start.split("; "), *lines, "add sp, #8", "pop {r4-r7}", "bx lr"])


def write(shop, seed, platform, bits):
    """Write a program with at most `bits` bits of input, and return its manifest."""
    rng = random.Random(seed)
    most = 2 ** (bits // 2) - 1
    ranges = [[0, most], [0, most], [0, most], [255 - most, 255], [2, 9]]
    args = [
        arg("key", "secret", "u8", 1, range=rng.choice(ranges)),
        arg("mode", "public", "u8", 1, range=rng.choice(ranges)),
        arg("log", "output", count=LOG),
    ]
    if rng.random() < 0.15:
        args[1]["fixed"] = args[1]["range"][0]
    if platform == "thumb":
        return shop.target(assembly("cortex-m4", _thumb(rng)), args, suffix=".S", fpu=True)
    return shop.target(_C(rng, platform not in ("cortex-m0", "cortex-a9")).program(), args)


@dataclass
class Behaviour:
    """Holds what Unicorn did for every input, with a row for each. Short rows end in zeros."""

    inputs: list[tuple[int, int]]  # the public and the secret byte
    classes: np.ndarray  # equal for the inputs that agree in what is public or declassified
    fetch: np.ndarray
    bus: np.ndarray
    timing: np.ndarray  # the cycles, and the operands of divisions

    def at(self, finding):
        """Return what each input reveals at a finding's instruction, in order, and then -1."""
        if finding.kind == "latency":
            return self.timing
        shown = np.roll(self.fetch, -1, 1) if finding.kind == "branch" else self.bus
        there = self.fetch == finding.address
        order = np.argsort(~there, axis=1, kind="stable")[:, : there.sum(1).max()]
        return np.take_along_axis(np.where(there, shown, -1), order, 1)

    def differs(self, values, modes=None):
        """Return whether two inputs of one class differ in a column that both have."""
        chosen = np.array([modes is None or mode in modes for mode, _ in self.inputs])
        for each in np.unique(self.classes[chosen]):
            rows = np.ma.masked_equal(values[self.classes == each], -1)
            if rows.size and (rows.max(0) != rows.min(0)).filled(False).any():
                return True
        return False

    def leaks(self, modes=None):
        return self.differs(np.hstack([self.fetch, self.bus, self.timing]), modes)


def behaviour_of(build):
    """Run every input within the manifest's ranges in Unicorn."""
    key, mode, _ = build.manifest.args
    inputs = [*itertools.product(*(range(a.range[0], a.range[1] + 1) for a in (mode, key)))]
    emulator = Emulator(
        build, Inputs(build.manifest, build.platform.pointer_size, 0, {}), (), "unicorn"
    )
    frames = np.zeros(len(inputs), emulator.inputs.dtype)
    frames["mode"][:, 0], frames["key"][:, 0] = np.array(inputs).T
    cycles = emulator.time(frames.copy())[0]
    parts = [
        (np.diff(made.starts), made.fetch.copy(), made.bus.copy())
        for _, made in emulator.record_in_unicorn(frames)
    ]
    lengths, *flat = map(np.concatenate, zip(*parts, strict=True))
    used = np.arange(lengths.max() + 1) < lengths[:, None]
    fetch, bus = (np.zeros(used.shape, np.int64) for _ in flat)
    fetch[used], bus[used] = flat
    classes = frames["mode"][:, 0].astype(np.int64) << 32 | frames["log"][:, 0]
    return Behaviour(inputs, classes, fetch, bus, np.column_stack([cycles, frames["log"][:, 1:]]))
