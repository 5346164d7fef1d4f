"""Generates the x86-64 wrappers through which ctgrind applies a manifest's `[[declassify]]` tables.

Valgrind sends every call of a function f to the symbol _vgw00000ZU_NONE_f, if the program has one.
Outside valgrind the wrappers never run. They are assembly, because they must keep every register
that f keeps: GCC relies on that for a function in the same file. valgrind.h documents the special
instruction sequences.
"""

from collections import defaultdict
from collections.abc import Iterator

from leakbench.targets.toolchain.declassify import Hook

PREFIX = "_vgw00000ZU_NONE_"
_SPECIAL = "rol $3, %rdi; rol $13, %rdi; rol $61, %rdi; rol $51, %rdi; xchg %{0}, %{0}"
_REQUEST, _GET_ORIGINAL, _CALL_ORIGINAL = map(_SPECIAL.format, ("rbx", "rcx", "rdx"))
_MAKE_DEFINED_IF_ADDRESSABLE = 0x4D43000B
_ARGUMENTS = "rdi", "rsi", "rdx", "rcx", "r8", "r9"
_LEAST_STACK_WORDS = 32  # of arguments, which are copied for the function

# The wrapper's variables. A client request has six words, and each hook has its pointer below them.
_RDX, _RAX, _ORIGINAL, _ACTIVE, _BLOCK = -8, -16, -24, -32, -80


def _make_public(load: str, start: int, size: int) -> Iterator[str]:
    """Yield code that makes bytes public. `load` puts their base in rax."""
    yield from (load, f"add ${start}, %rax", f"mov %rax, {_BLOCK + 8}(%rbp)")
    yield f"movq ${_MAKE_DEFINED_IF_ADDRESSABLE}, {_BLOCK}(%rbp)"
    yield from (f"movq ${size}, {_BLOCK + 16}(%rbp)", f"lea {_BLOCK}(%rbp), %rax", _REQUEST)


def _applying(hooks: list[Hook], at_call: bool) -> Iterator[str]:
    yield from (f"cmpl $0, {_ACTIVE}(%rbp)", "je 1f")
    for k, hook in enumerate(hooks, start=1):
        if hook.at_call == at_call:
            for start, end in hook.ranges:
                yield from _make_public(f"mov {_BLOCK - 8 * k}(%rbp), %rax", start, end - start)
            if hook.result_words:
                yield from _make_public(f"lea {_RAX}(%rbp), %rax", 0, 8 * hook.result_words)
            yield f"movb $1, lb_hook_applied + {hook.entry}(%rip)"
    yield from ("1:", f"mov {_RDX}(%rbp), %rdx")


def _wrapper(symbol: str, hooks: list[Hook], number: int) -> Iterator[str]:
    name, back = f'"{PREFIX}{symbol}"', f".Llb_back{number}"
    words = _LEAST_STACK_WORDS + max(hook.argument_bytes for hook in hooks) // 8
    frame = 8 * (len(hooks) + words) - _BLOCK
    yield from (f".type {name}, @function", f"{name}:", ".cfi_startproc", "push %rbp")
    yield from (".cfi_def_cfa_offset 16", ".cfi_offset %rbp, -16", "mov %rsp, %rbp")
    yield from (".cfi_def_cfa_register %rbp", f"sub ${frame}, %rsp", "and $-64, %rsp")
    yield from (f"mov %rax, {_RAX}(%rbp)", f"mov %rdx, {_RDX}(%rbp)")
    yield from (_GET_ORIGINAL, f"mov %rax, {_ORIGINAL}(%rbp)")
    # A loop that jumps back to the function's first instruction comes here too, and is no call.
    yield from (f"lea {back}(%rip), %rax", "cmp %rax, 8(%rbp)", "mov $0, %eax")
    yield from ("cmovne lb_under_test(%rip), %eax", f"mov %eax, {_ACTIVE}(%rbp)")
    for k, hook in enumerate(hooks, start=1):
        on_stack = f"{16 + 8 * hook.stack_word}(%rbp)"
        pointer = on_stack if hook.register is None else f"%{_ARGUMENTS[hook.register]}"
        yield from (f"mov {pointer}, %rax", f"mov %rax, {_BLOCK - 8 * k}(%rbp)")
    for word in range(words):
        yield from (f"mov {16 + 8 * word}(%rbp), %rax", f"mov %rax, {8 * word}(%rsp)")
    yield from _applying(hooks, at_call=True)
    yield from (
        f"mov {_ORIGINAL}(%rbp), %rax",
        _CALL_ORIGINAL,
        f"{back}:",
        f"mov %rdx, {_RDX}(%rbp)",
    )
    yield from [f"mov %rax, {_RAX}(%rbp)"] if hooks[0].returns_word else []
    yield from _applying(hooks, at_call=False)
    yield from (f"mov {_RAX}(%rbp), %rax", "leave", ".cfi_def_cfa %rsp, 8", "ret", ".cfi_endproc")
    yield f".size {name}, . - {name}"


def wrappers_source(hooks: list[Hook]) -> str:
    """Return the assembly of all wrappers. The harness keeps them through `lb_wrappers`."""
    by_symbol: dict[str, dict[int, Hook]] = defaultdict(dict)
    for hook in hooks:
        by_symbol[hook.symbol][hook.entry] = hook
    lines = ['.section .note.GNU-stack, "", @progbits', ".text", ".globl lb_wrappers"]
    lines += ["lb_wrappers: .byte 0xcc"]
    for number, (symbol, own) in enumerate(by_symbol.items()):
        lines += _wrapper(symbol, [*own.values()], number)
    return "\n".join([*lines, ""])
