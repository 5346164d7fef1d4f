"""Turns what a leakage model says of an instruction into the tables that native/datapath.hpp runs.

A *signal* is a word that an instruction handles. A *wire* holds the signals that were last put on
one part of an element. A *test* observes a signal's value, or its transition from what a wire
holds.
"""

import threading
from collections.abc import Callable, Collection, Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, get_args

from leakbench.elements import Element, Switch
from leakbench.leakage import TERMS, Kind, Leakage, Term
from leakbench.simulator import _emulator
from leakbench.simulator.code import Code
from leakbench.simulator.cores.core import Core
from leakbench.simulator.isa.effect import ZERO, Op, Source, Step
from leakbench.simulator.isa.instruction import Instruction
from leakbench.simulator.isa.steps import Steps, Word
from leakbench.targets.toolchain.generators import SUPPLIED_PREFIXES
from leakbench.targets.toolchain.places import Places

_NONE = -1


class Signal(NamedTuple):
    """Names a word: a slot before the instruction runs, or a register `after` it."""

    source: Source
    after: bool = False
    shadow: int | None = None  # the address of an instruction that reads it, but is not executed


class Place(NamedTuple):
    """Names the instruction that a test or a signal belongs to, and says whether that ran."""

    address: int
    executed: bool


class Test(NamedTuple):
    """Says what a test observes."""

    element: Element
    place: Place
    is_transition: bool
    signal: int  # the number of its signal


@dataclass
class Stage:
    """Holds tests that are made at one moment of a beat, and the updates of wires that follow.

    It runs in the calls in which the signal `guard` is not zero. A test has a number, a signal, the
    signal that this replaces, a wire, a weight and its place in TERMS. An update has a wire, a form
    and a signal.
    """

    beat: int
    guard: int
    tests: list[tuple[int, int, int, int, int, int]] = field(default_factory=list)
    updates: list[tuple[int, int, int]] = field(default_factory=list)


@dataclass(frozen=True)
class InstructionWiring:
    """Holds the steps that compute an instruction's signals before it runs, and its stages.

    A load among the steps reads an aligned word, and is no access.
    """

    steps: list[Step]
    signals: list[tuple[Source, bool, int]]  # each with its number
    stages: list[Stage]


class Wiring:
    """Numbers the wires, signals and tests of one program under one model. Threads may share it.

    With `weights`, it is for traces, and has one value on each wire. Without, it is for probes.
    `apart` gives each element its own test of a value. `places` is None if the code is a chip's
    whole firmware, all of which lies as it will run.
    """

    def __init__(
        self,
        core: Core,
        code: Code,
        places: Places | None,
        model: "Model",
        weights: Leakage | None = None,
        off: Collection[Switch] = (),
        skips_generators: bool = False,
        apart: bool = False,
    ) -> None:
        self.core, self.code, self.weights, self.off, self._model = core, code, weights, off, model
        self.places, self.skips_generators, self.apart = places, skips_generators, apart
        self.tests: list[Test] = []
        self.signals: list[Place | None] = [None] * (1 + _emulator.NO_PARTNER)
        self.guessed: set[int] = set()  # the signals that are on a port because they might be
        self.supplied: set[int] = set()  # the instructions of leakbench's generators that have run
        self.unknown: set[int] = set()  # the instructions that ran and are not understood
        self.wires: dict[Hashable, int] = {}
        self.forms: dict[Hashable, int] = {None: 0}
        self._known: dict[int, InstructionWiring] = {}
        self._lock = threading.Lock()

    def _is_supplied(self, address: int) -> bool:
        """Return whether probes leave an instruction out, since it stands in for the user's code.

        Its pushes and loads would clear buses that the user's own generator may leave alone.
        """
        return (
            self.skips_generators
            and self.places is not None
            and (self.places.function_at(address) or "").startswith(SUPPLIED_PREFIXES)
            and not self.places.in_users_code(address)
        )

    def __call__(self, address: int) -> InstructionWiring:
        with self._lock:
            if address not in self._known:
                drives = Drives(self, address)
                if self._is_supplied(address):
                    self.supplied.add(address)
                else:
                    self._model(drives)
                if not drives.instruction.effect.understood:
                    self.unknown.add(address)
                self._known[address] = drives.finished()
            return self._known[address]


class Drives:
    """Collects what a model says that one instruction does to the elements."""

    def __init__(self, wiring: Wiring, address: int) -> None:
        self.core, self.address = wiring.core, address
        self.instruction: Instruction = wiring.code[address]
        self.skips_generators = wiring.skips_generators
        self.for_traces = wiring.weights is not None
        self.steps, self._wiring = Steps(8 * wiring.core.word), wiring
        self._step_of = {step.to: step for step in self.instruction.effect.steps}
        self._words: dict[Source, Word] = {}
        self._peeked: dict[Source, Word] = {}
        self._signals: dict[Signal, int] = {}
        self._first_signal = len(wiring.signals)
        self._stages: list[Stage] = []
        # By guard and signal: the first stage in which it is driven, and the elements that get it.
        self._values: dict[tuple[int, Signal], tuple[Stage, list[Element]]] = {}

    def word(self, source: Source) -> Word:
        """Return a value of the instruction's effect, computed before the instruction runs."""
        if source.slot <= ZERO:
            return Word(self.steps, source, self.steps.bits)
        if source not in self._words:
            step = self._step_of[source.slot]
            a, b, c = map(
                self.word, (Source(step.a, 0), Source(step.b, step.constant), Source(step.c, 0))
            )
            if step.op == Op.LOAD:
                made = (self.word_at(a) >> self.lane_of(a)).field(0, step.bits)
            elif step.op in (Op.COPY, Op.MIX):
                made = b if step.op == Op.COPY else self.steps.word(0)
            else:
                computed = self.steps.compute(step.op, step.bits, a.source, b.source, c.source)
                made = Word(self.steps, computed, self.steps.bits)
            self._words[source] = made
        return self._words[source]

    def word_at(self, address: Word) -> Word:
        """Return the aligned word that holds an address, as it is before the instruction."""
        if address.source not in self._peeked:
            size = self.core.word
            self._peeked[address.source] = self.steps.load(address & -size, size)
        return self._peeked[address.source]

    def lane_of(self, address: Word) -> Word:
        """Return the bit of its aligned word at which an address begins."""
        return (address & self.core.word - 1) << 3

    def following(self, count: int) -> Iterator[tuple[int, Instruction]]:
        """Yield the next instructions in memory, as far as they would be next in the user's build.

        What leakbench has linked after a function, such as the harness, would not be.
        """
        places = self._wiring.places
        for address, instruction in self._wiring.code.following(self.address, count):
            if places and not (
                places.function_at(address) == places.function_at(self.address)
                or places.in_users_code(address)
            ):
                return
            yield address, instruction

    def stage(self, beat: int, guard: Word) -> None:
        """Begin the drives of one moment, which happen in the calls where `guard` is not zero."""
        self._stages.append(Stage(beat, self._index(Signal(guard.source))))

    def drive(
        self, element: Element, signal: Signal, part: Hashable = 0, form: Hashable = None
    ) -> None:
        """Put a signal on a part of an element, and test its value and its transition.

        With a `form`, it is not known whether this happens. The wire may then still hold what it
        did, except for what an instruction of the same form has left.
        """
        self.value(element, signal)
        self.meet(element, signal, part)
        self.hold(element, signal, part, form)

    def value(self, element: Element, signal: Signal) -> None:
        """Test a signal's value. That is done once, however many elements get it."""
        if self._is_on(element, signal):
            stage = self._stages[-1]
            named = element if signal.shadow is None else "branch-shadow"
            self._values.setdefault((stage.guard, signal), (stage, []))[1].append(named)

    def meet(
        self, element: Element, signal: Signal, part: Hashable = None, old: Signal | None = None
    ) -> None:
        """Test the transition to a signal: from `old`, or else from what a part's wire holds."""
        named = element if signal.shadow is None else "branch-shadow"
        weight, term = self._weight("transition", [named])
        if self._is_on(element, signal) and (weight or not self.for_traces):
            number, index = self._test(element, signal, is_transition=True), self._index(signal)
            wire = _NONE if part is None else self._wire(element, part)
            self._stages[-1].tests.append((number, index, self._index(old), wire, weight, term))

    def hold(
        self, element: Element, signal: Signal | None, part: Hashable, form: Hashable = None
    ) -> None:
        """Make a part's wire hold a signal, or nothing, with no test."""
        if self._is_on(element, signal):
            forms = self._wiring.forms
            number = 0 if self.for_traces else forms.setdefault(form, len(forms))
            self._stages[-1].updates.append(
                (self._wire(element, part), number, self._index(signal))
            )

    def guess(self, signal: Signal) -> None:
        """Note that it is not known which port a signal takes."""
        self._wiring.guessed.add(self._first_signal + self._index(signal))

    def finished(self) -> InstructionWiring:
        for (_, signal), (stage, reached) in self._values.items():
            for elements in [[each] for each in reached] if self._wiring.apart else [reached]:
                weight, term = self._weight("value", elements)
                if weight or not (self.for_traces or signal.source.slot == ZERO):
                    element = min(elements, key=get_args(Element).index)
                    number = self._test(element, signal, is_transition=False)
                    stage.tests.append((number, self._index(signal), _NONE, _NONE, weight, term))
        for signal in self._signals:
            self.steps.tap("signal", Word(self.steps, signal.source, self.steps.bits))
        for stage in self._stages:  # a certain update clears its wire, so it must come first
            stage.updates.sort(key=lambda update: update[1] != 0)
        return InstructionWiring(
            self.steps.effect.steps,
            [(s.source, s.after, self._first_signal + k) for s, k in self._signals.items()],
            [stage for stage in self._stages if stage.tests or stage.updates],
        )

    def _weight(self, kind: Kind, elements: list[Element]) -> tuple[int, int]:
        """Return the weight of one test that stands for several elements, and the first's term."""
        if not (weights := self._wiring.weights):
            return 0, _NONE
        terms = [Term(kind, element) for element in elements]
        return sum(map(weights.in_data, terms)), TERMS.index(terms[0])

    def _is_on(self, element: Element, signal: Signal | None) -> bool:
        off, in_shadow = self._wiring.off, signal is not None and signal.shadow is not None
        return element not in off and not (in_shadow and "branch-shadow" in off)

    def _place(self, signal: Signal) -> Place:
        return Place(self.address, True) if signal.shadow is None else Place(signal.shadow, False)

    def _index(self, signal: Signal | None) -> int:
        if signal is None:
            return _NONE
        if signal not in self._signals:
            self._signals[signal] = len(self._signals)
            self._wiring.signals.append(self._place(signal))
        return self._signals[signal]

    def _wire(self, element: Element, part: Hashable) -> int:
        return self._wiring.wires.setdefault((element, part), len(self._wiring.wires))

    def _test(self, element: Element, signal: Signal, is_transition: bool) -> int:
        number = self._first_signal + self._index(signal)
        self._wiring.tests.append(Test(element, self._place(signal), is_transition, number))
        return len(self._wiring.tests) - 1


# Says what an instruction drives.
Model = Callable[[Drives], None]
