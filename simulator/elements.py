"""Defines what each instruction does to the elements of a core. docs/probing.md gives the sources.

`conservative` is the one definition that the check probing tests and that `--leakage` sums. Where
chips differ, it assumes the leak. `positional` restates the default model of native/model.hpp in
the same terms, so that a leaking sample of that model can be given an element.
"""

import re
from collections.abc import Hashable, Iterator, Sequence
from itertools import combinations, product

from leakbench.simulator.cores.ports import A, B, C, Operand
from leakbench.simulator.isa import effect
from leakbench.simulator.isa.effect import ZERO, Op, Source, Step
from leakbench.simulator.isa.instruction import ALWAYS, Instruction
from leakbench.simulator.isa.steps import Word
from leakbench.simulator.wiring import Drives, Signal

MOST_SAMPLES = 2_000_000  # of a call whose elements are tested; at order 2, times the window
SHADOW = 2  # the instructions after a taken branch that are taken to be decoded

_SHIFTS = re.compile(r"(c\.)?(ls[lr]|asr|ro[lr]|rrx|s[lr]l|sra)")
_MAY_SHIFT = re.compile(r"[us]bf|bf[ix]|extr|[us]xt|rev|rbit")
_MULTIPLIES = re.compile(r"mul|ml[as]|madd|msub|mneg|maal|smu[as]d|dot|fn?m[as]")
_PRODUCTS = Op.MULTIPLY, Op.MULTIPLY_HIGH, Op.MULTIPLY_HIGH_SIGNED
_FLAGS = effect.V, effect.C, effect.Z, effect.N  # from bit 0 up


def _before(slot: int, shadow: int | None = None) -> Signal:
    return Signal(Source(slot, 0), shadow=shadow)


def _after(slot: int) -> Signal:
    return Signal(Source(slot, 0), after=True)


def _of(word: Word) -> Signal:
    return Signal(word.source)


def _runs(drives: Drives) -> Word:
    """Return all ones in the calls in which the instruction's condition holds."""
    condition, steps = drives.instruction.condition, drives.steps
    if condition == ALWAYS:
        return steps.word(-1)
    return steps[effect.Z + condition // 2] ^ -(condition % 2)


def _accesses_of(instruction: Instruction, beat: int) -> Iterator[Step]:
    accesses, beats = instruction.accesses, len(instruction.beats)
    return (step for k, step in enumerate(accesses) if k * beats // len(accesses) == beat)


def conservative(drives: Drives) -> None:
    """Drive every element that the instruction may reach on some chip."""
    instruction, runs = drives.instruction, _runs(drives)
    for beat, (_, written) in enumerate(instruction.beats):
        drives.stage(beat, runs)
        operands = _operands(drives, instruction, beat)
        if not beat:
            _execution(drives, operands)
        for step in _accesses_of(instruction, beat):
            drives.stage(beat, runs)
            _access(drives, step)
        drives.stage(beat, runs)
        for slot in dict.fromkeys(written):
            _overwrite(drives, slot)
    _flags(drives)
    _control_flow(drives, runs)


def _operands(
    drives: Drives, instruction: Instruction, beat: int, shadow: int | None = None
) -> list[Operand]:
    """Put a beat's registers on the ports. Those of an instruction in a `shadow` clear nothing."""
    general, read = drives.core.general, instruction.beats[beat][0]
    operands = drives.core.ports(instruction, [slot for slot in read if slot < general])
    for k, (slot, port, known) in enumerate(operands):
        signal, form = _before(slot, shadow), (instruction.mnemonic, port, k * (port == C), shadow)
        if port == C:
            drives.drive(C, signal, k, None if shadow is None else form)
        if known or drives.for_traces:
            if port != C:
                drives.drive(port, signal, form=None if shadow is None else form)
            continue
        drives.guess(signal)
        for either in (A, B):
            drives.drive(either, signal, form=form)
    vectors = [_before(slot, shadow) for slot in read if slot >= general]
    _vector_words(drives, "operand", vectors, (shadow, beat % (8 // drives.core.word)))
    return operands


def _vector_words(
    drives: Drives, role: str, words: list[Signal], form: Hashable = (None, 0)
) -> None:
    """Drive the vector unit. Neither its width nor its ports are known, so any two words may meet.

    That holds for the words of one instruction too, which a narrow unit takes one after another.
    """
    for k, signal in enumerate(words):
        drives.drive("vector-unit", signal, (role, k * drives.for_traces), (form, k))
        for earlier in [] if drives.for_traces else dict.fromkeys(words[:k]):
            drives.meet("vector-unit", signal, old=earlier)


def _execution(drives: Drives, operands: list[Operand]) -> None:
    """Drive the ALU, the shifter and the multiplier."""
    instruction, general = drives.instruction, drives.core.general
    (read, written), name = instruction.beats[0], instruction.mnemonic
    taps = [(tap, _of(drives.word(source))) for tap, source in instruction.effect.taps]
    shifted = [signal for tap, signal in taps if tap == "shifted"]
    if instruction.accesses:
        _shifter(drives, shifted, operands)
        return
    inputs = [*dict.fromkeys(_before(each.slot) for each in operands)]
    for first, second in (
        *combinations(inputs, 2),
        *product(inputs[:1] if operands[1:] else [], shifted),
    ):
        drives.meet("alu-inputs", second, old=first)
    results = [_after(slot) for slot in written if slot < general and not instruction.calls]
    _shifter(drives, results if _SHIFTS.match(name) else shifted, operands)
    if _MAY_SHIFT.match(name) and results:
        drives.drive("shifter", results[0], "held", name)
    multiplies = _MULTIPLIES.search(name)
    # A jump or a NOP may write to the zero register too, but computes nothing from its operands.
    computes = read and not instruction.effect.jump
    compared = [signal for tap, signal in taps if tap == "compared" and computes]
    for k, signal in enumerate(results or compared):
        drives.drive("result-bus", signal, form=(name, k) if multiplies else None)
    _vector_words(drives, "result", [_after(slot) for slot in written if slot >= general])
    if multiplies:
        _multiplier(drives, read)


def _multiplier(drives: Drives, read: Sequence[int]) -> None:
    """Drive the multiplier with all operands, since it is not known which input each takes.

    In a trace, its values are the two factors alone: those are what an STM32F303 shows.
    """
    products = [step for step in drives.instruction.effect.steps if step.op in _PRODUCTS]
    driven: list[tuple[Signal, Hashable, Hashable]] = [
        *((_before(slot), ("input", k * drives.for_traces), k) for k, slot in enumerate(read)),
        *(
            (_of(drives.word(Source(s.to, 0))), ("product", k), None)
            for k, s in enumerate(products)
        ),
    ]
    for signal, part, form in driven:
        if not drives.for_traces:
            drives.value("multiplier", signal)
        drives.meet("multiplier", signal, part)
        drives.hold("multiplier", signal, part, form)
    for step in products[: drives.for_traces]:
        for factor in Source(step.a, 0), Source(step.b, step.constant):
            drives.value("multiplier", _of(drives.word(factor)))


def _shifter(drives: Drives, shifted: list[Signal], operands: list[Operand]) -> None:
    """Drive the shifter, which may keep its output or may pass on each unshifted second operand.

    Two unshifted operands in a row are left to port B.
    """
    for signal in shifted[:1]:
        drives.drive("shifter", signal, "held")
    passed = [_before(slot) for slot, port, known in operands if port == B and known]
    if (shifted or passed) and not drives.for_traces:
        own, other = ("shifted", "passed") if shifted else ("passed", "shifted")
        drives.meet("shifter", (shifted or passed)[0], other)
        drives.hold("shifter", (shifted or passed)[0], own)
        drives.hold("shifter", None, other)


def _access(drives: Drives, step: Step) -> None:
    """Drive the buses with a whole word, however few of its bytes are accessed."""
    address = drives.word(Source(step.a, 0))
    old = drives.word_at(address)
    drives.drive("address-bus", _of(address))
    if step.op == Op.LOAD:
        drives.drive("read-bus", _of(old))
        drives.drive("data-bus", _of(old))
        return
    stored = new = drives.word(Source(step.b, step.constant))
    if step.bits < drives.steps.bits:
        lane = drives.lane_of(address)
        new = (drives.steps.word((1 << step.bits) - 1) << lane).select(stored << lane, old)
    for bus in ("write-bus", "data-bus"):
        drives.drive(bus, _of(stored))
        # A narrow store may carry its whole register, or the word into which it is merged.
        if new is not stored and not drives.for_traces:
            drives.drive(bus, _of(new), form="merged")
    drives.value("memory-cell", _of(new))
    drives.meet("memory-cell", _of(new), old=_of(old))


def _overwrite(drives: Drives, slot: int) -> None:
    drives.value("register", _after(slot))
    drives.meet("register", _after(slot), slot, old=_before(slot))
    # The user's generator may leave alone a register that the supplied one has overwritten.
    if drives.skips_generators and slot != drives.core.first_argument:
        drives.meet("register", _after(slot), slot)
    drives.hold("register", _after(slot), slot)


def _flags(drives: Drives) -> None:
    steps, written = drives.steps, dict(drives.instruction.effect.writes)
    if not written.keys() & {*_FLAGS}:
        return
    old = new = steps.word(0)
    for bit, flag in enumerate(_FLAGS):
        old |= steps[flag] & 1 << bit
        new |= (drives.word(written[flag]) if flag in written else steps[flag]) & 1 << bit
    drives.value("flags", _of(new))
    drives.meet("flags", _of(new), 0, old=_of(old))
    drives.hold("flags", _of(new), 0)


def _control_flow(drives: Drives, runs: Word) -> None:
    """Test whether the instruction runs and where it jumps, and drive what is only decoded."""
    instruction, last = drives.instruction, len(drives.instruction.beats) - 1
    if instruction.condition != ALWAYS:
        drives.stage(last, drives.steps.word(-1))
        drives.value("flags", _of(runs & 1))
        drives.stage(last, ~runs)
        _operands(drives, instruction, 0, drives.address)
    if not (jump := instruction.effect.jump):
        return
    taken = runs & ~drives.word(jump.taken).equal(0)
    drives.stage(last, drives.steps.word(-1))
    drives.value("program-counter", _of(taken & 1))
    if jump.target.slot != ZERO:
        drives.value("program-counter", _of(taken & drives.word(jump.target)))
    for address, following in drives.following(SHADOW):
        drives.stage(last, taken)
        _operands(drives, following, 0, address)


def positional(drives: Drives) -> None:
    """Drive ports by the operands' positions, the registers, and one bus with the bytes moved."""
    instruction, runs = drives.instruction, _runs(drives)
    for beat, (read, written) in enumerate(instruction.beats):
        drives.stage(beat, runs)
        for k, slot in enumerate(read):
            port = (A, B, C)[min(k, 2)]
            drives.drive(port, _before(slot), k)
        for slot in written:
            _overwrite(drives, slot)
        for step in _accesses_of(instruction, beat):
            moved = Source(step.to, 0) if step.op == Op.LOAD else Source(step.b, step.constant)
            drives.stage(beat, runs)
            drives.drive("address-bus", _of(drives.word(Source(step.a, 0))))
            drives.drive("data-bus", _of(drives.word(moved).field(0, step.bits)))
