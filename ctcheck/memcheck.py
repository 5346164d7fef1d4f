"""Runs the harness under valgrind's memcheck, and reads the errors out of its XML.

The format is in docs/internals/xml-output-protocol4.txt of valgrind's source.
"""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import cast
from xml.etree import ElementTree

import numpy as np

from leakbench.ctcheck.exploration import Series
from leakbench.ctcheck.host_explorer import NOT_MADE, calls_of
from leakbench.errors import KernelError
from leakbench.targets.host.program import Events, HostProgram, Parameter

_SECONDS = 1800
_OPTIONAL_SECONDS = 3.0  # of processor time, for the series that a budget may leave out
_OPTIONS = (
    "--command-line-only=yes",  # a user's .valgrindrc could suppress a finding
    "--tool=memcheck",
    "--default-suppressions=no",
    "--error-limit=no",
    "--leak-check=no",
    "--track-origins=yes",  # tells a secret from memory that the code never initialised
    "--expensive-definedness-checks=yes",
    "--vex-iropt-register-updates=allregs-at-each-insn",  # keeps a load whose value is dead
    "--vex-guest-chase=no",  # or two jumps to one place become one, whose outcome may be public
    "--read-inline-info=no",
    "--show-leak-kinds=none",
    "--num-callers=64",
    "--max-stackframe=8388608",
    "--vgdb=no",
    "--xml=yes",
)


@dataclass(frozen=True)
class MemcheckError:
    """Holds one error of memcheck's XML report."""

    kind: str
    what: str
    frames: list[tuple[int, str | None]]  # each call's address and function, the innermost first
    origin: str  # where an undefined value came from, in valgrind's words
    call: int  # the number of the harness's call that raised it first


@dataclass(frozen=True)
class MemcheckRun:
    """Holds what one run of valgrind reported. `begun` numbers the calls that it began."""

    errors: list[MemcheckError]
    events: Events
    begun: list[int]
    failure: KernelError | None


def run_memcheck(
    valgrind: str,
    program: HostProgram,
    series: Sequence[Series],
    watched: Sequence[Path],
    origins: int,
    rehearse: bool,
) -> MemcheckRun:
    """Run these series under memcheck, with the secrets marked undefined.

    `watched` are the files of ctcheck/watches.py. Bit k of `origins` makes slot k secret, and bit 0
    what the code itself marks. With `rehearse`, the calls are first made once with nothing secret;
    targets/src/harness/host_taint.c says why.
    """
    frames, calls = calls_of(series)
    with tempfile.TemporaryDirectory(prefix="leakbench-") as scratch:
        xml = Path(scratch, "memcheck.xml")
        xml.touch()
        command = [valgrind, *_OPTIONS, "--xml-file=" + str(xml).replace("%", "%%")]
        more: list[Parameter] = [calls, origins, int(rehearse), _OPTIONAL_SECONDS, *watched]
        events, _, failure = program.attempt("taint", frames, more, command, _SECONDS)
        errors, finished = read_errors(xml.read_bytes())
    if events["unpoisoned"]:
        raise KernelError("Valgrind did not mark the secret: it must be x86-64 or AArch64.")
    if not finished and not failure:
        failure = KernelError("valgrind's report does not reach the end of the run")
    return MemcheckRun(errors, events, np.flatnonzero(calls["stage"] != NOT_MADE).tolist(), failure)


def _frame(element: ElementTree.Element) -> tuple[int, str | None]:
    return int(element.findtext("ip", "0"), 16), element.findtext("fn")


def read_errors(xml: bytes) -> tuple[list[MemcheckError], bool]:
    """Return the errors of a report that may be cut short, and whether it reaches the run's end."""
    parser: ElementTree.XMLPullParser[ElementTree.Element] = ElementTree.XMLPullParser()
    errors, call, finished = [], 0, False
    with suppress(ElementTree.ParseError):
        parser.feed(xml.decode(errors="replace"))
        for event in parser.read_events():
            element = cast(ElementTree.Element, event[-1])
            kind, words = element.findtext("kind", ""), element.findtext("text", "").split()
            if element.tag == "clientmsg" and words[:1] == ["call"]:
                call = int(words[1])
            elif element.tag == "status":
                finished = element.findtext("state") == "FINISHED"
            elif element.tag == "error" and not kind.startswith("Leak_"):  # memory leaks
                what = element.findtext("what") or element.findtext("xwhat/text", "")
                frames = [_frame(frame) for frame in element.iterfind("stack[1]/frame")]
                errors.append(
                    MemcheckError(kind, what, frames, element.findtext("auxwhat", ""), call)
                )
    return errors, finished
