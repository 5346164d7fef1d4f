"""Parses the settings `by`, `observe` and `windows` of the studies. See docs/studies.md."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, NamedTuple, get_args

from pydantic import AfterValidator

from leakbench.results import Channel

CHANNELS: tuple[Channel, ...] = get_args(Channel)
COUNTS = "cycles", "path", "addresses"

_VALUE = re.compile(
    r"(.+?)(?:\[([0-9]{1,9})\])?(?::(value|zero|sign|magnitude|weight|bit[1-5]?[0-9]|bit6[0-3]))?"
)
_AT_LINE = re.compile(r"(runs|address)@(.+):(?:([0-9]{1,9})|([A-Za-z_][A-Za-z0-9_-]*))")
_SPAN = re.compile(r"([0-9]{1,12}):([0-9]{1,12})")


@dataclass(frozen=True)
class Secret:
    """Names a value that a study groups calls by, as an item of `by` gives it.

    The value is one `part`, such as the sign, of one element of an argument or of a recording's
    field.
    """

    text: str
    name: str
    element: int
    part: str

    @classmethod
    def of(cls, text: str) -> "Secret":
        """Parse `NAME[ELEMENT]:PART`, in which the element and the part are optional."""
        if not (found := _VALUE.fullmatch(text)):
            raise ValueError("write NAME[ELEMENT]:PART, such as out[0]:zero")
        return cls(text, found[1], int(found[2] or 0), found[3] or "value")


class ObservedLine(NamedTuple):
    """Holds the parts of `runs@FILE:LINE` or `address@FILE:LINE`."""

    kind: str  # "runs" or "address"
    file: str
    line: int | str  # its number, or the name of its mark


def line_of(observed: str) -> ObservedLine | None:
    """Return the source line that an item of `observe` names, or None if it names none."""
    found = _AT_LINE.fullmatch(observed)
    return ObservedLine(found[1], found[2], found[4] or int(found[3])) if found else None


def check_observed(text: str) -> str:
    """Return an item of `observe` unchanged, or raise ValueError if it names nothing known."""
    if text not in (*CHANNELS, *COUNTS) and not line_of(text):
        known = ", ".join((*CHANNELS, *COUNTS))
        raise ValueError(
            f"use one of {known}, runs@FILE:LINE or address@FILE:LINE, where LINE is a number or "
            "the name of a mark"
        )
    return text


def span_of(text: str) -> range:
    """Parse `FIRST:END` into a range of sample numbers."""
    found = _SPAN.fullmatch(text)
    if not found or int(found[1]) >= int(found[2]):
        raise ValueError("write FIRST:END, such as 0:500")
    return range(int(found[1]), int(found[2]))


def accepted_by(check: Callable[[str], object]) -> AfterValidator:
    """Return a validator that keeps a text as it is, unless `check` raises."""

    def keep(text: str) -> str:
        check(text)
        return text

    return AfterValidator(keep)


Span = Annotated[str, accepted_by(span_of)]
