"""Finds plain values in a pickle without loading it.

`pickletools` only lists the opcodes. Those that make numbers, strings and dictionaries are followed
here. Whatever another opcode would make is None, so nothing is imported, built or called.
"""

from itertools import islice
from pickletools import genops, markobject
from typing import Any

_MOST_OPCODES = 1_000_000
_LITERALS = {"BININT", "BININT1", "BININT2", "LONG1", "BINUNICODE", "SHORT_BINUNICODE"}


def plain_value(data: bytes) -> Any:
    """Return the integer, string or dictionary in a pickle, or None for another or damaged one."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}
    try:
        for opcode, argument, _ in islice(genops(data), _MOST_OPCODES):
            name, before = opcode.name, opcode.stack_before
            if name == "MARK":
                marks.append(len(stack))
            elif name == "MEMOIZE" or name.endswith("PUT"):
                memo[len(memo) if argument is None else argument] = stack[-1]
            elif name.endswith("GET"):
                stack.append(memo[argument])
            elif name in _LITERALS or name == "EMPTY_DICT":
                stack.append({} if argument is None else argument)
            elif name == "STOP":
                return stack[-1]
            else:
                marked = markobject in before
                first = (
                    marks.pop() - before.index(markobject) if marked else len(stack) - len(before)
                )
                taken = stack[first:]
                del stack[first:]
                if name.startswith("SETITEM") and isinstance(taken[0], dict):
                    taken[0].update(zip(taken[1::2], taken[2::2], strict=True))
                    stack.append(taken[0])
                else:
                    stack += [None] * len(opcode.stack_after)
    except (ValueError, LookupError, TypeError, OverflowError):
        pass
    return None
