"""Turns the fault of an emulated call into an error that says what the function did."""

from leakbench.errors import EndlessError, KernelError
from leakbench.results import counted
from leakbench.simulator import _emulator
from leakbench.simulator.code import Code
from leakbench.simulator.memory import Layout
from leakbench.targets.faults import failure_of, outside_buffer
from leakbench.targets.inputs import Inputs
from leakbench.targets.toolchain.build import Build


def too_long(build: Build, samples: int, limit: int, why: str = "") -> KernelError:
    """Return the error for a trace that passes a limit. `why` says whose limit that is."""
    return KernelError(
        f"{build.manifest.function} gives traces of {samples:,} samples, and the limit is "
        f"{limit:,}{why}: trace an inner function with `window`, or a smaller batch"
    )


def disagreement(what: str) -> KernelError:
    return KernelError(
        f"leakbench's own engine and Unicorn disagree on {what}. That is a fault of leakbench: "
        'set engine = "unicorn", and please report it'
    )


def explained(
    fault: _emulator.Fault, build: Build, inputs: Inputs, layout: Layout, code: Code
) -> KernelError:
    """Return the error that tells the user of a fault, with the call stack if it has one."""
    manifest = build.manifest
    function = manifest.prepare if fault.preparing else manifest.function
    if fault.kind == "untraced":
        return KernelError(
            f"{function} made {counted(fault.number, 'call')} of {build.window}, and the "
            f"manifest's `window` is call {build.manifest.window_call}: nothing was traced"
        )
    stack = build.places.stack_at(fault.pc, fault.callers[::-1])
    if fault.kind != "endless":
        return failure_of(function, _described(fault, build, inputs, layout, code), stack)
    most, what = manifest.max_instructions, f"did not return within {fault.number:,} instructions"
    if fault.number == most:
        what += ", which the key `max_instructions` sets"
    elif build.hangs:
        what += f", nor another call within the {most:,} that the key `max_instructions` sets"
    return EndlessError(f"{function} {what}", stack)


def _described(
    fault: _emulator.Fault, build: Build, inputs: Inputs, layout: Layout, code: Code
) -> str:
    """Return what the function did wrong, as a phrase that follows its name."""
    instruction, address = code[fault.pc], fault.number
    if fault.kind in ("read", "write"):
        verb = "wrote" if fault.kind == "write" else "read"
        if slot := layout.slot_at(address):
            return outside_buffer(inputs, *slot, verb)
        if layout.below_stack(address):
            size = build.manifest.stack
            return f"overflowed its stack of {size:,} bytes, which the key `stack` sets"
        if fault.kind == "write" and build.program.read(address, 1):
            return f"crashed: it wrote to read-only memory at {address:#x}"
        is_peripheral = address >> 29 == 2  # by the memory map of Arm's microcontrollers
        advice = ", which an [[rng]] table can make a register" if is_peripheral else ""
        return f"crashed: it {verb} the invalid address {address:#x}{advice}"
    if fault.kind == "stopped" and (symbol := build.program.symbol_at(fault.pc)) in (
        "exit",
        "abort",
    ):
        return f"called {symbol}"
    return {
        "repeats": "did not return, and never will: it is in a loop that changes nothing",
        "fetch": f"crashed: it jumped to the invalid address {address:#x}",
        "unaligned": f"crashed: `{instruction.text}` cannot use the unaligned {address:#x}",
        "refused": f"cannot run `{instruction.text}`: {instruction.refusal}",
        "unmodelled": f"ran `{instruction.text}`, which the model lacks: {fault.message}",
        "stopped": f"crashed at `{instruction.text}`: a trap, an unaligned access, or an "
        "instruction that the core lacks",
    }[fault.kind]
