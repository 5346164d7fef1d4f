"""Turns memcheck's errors and the harness's events into findings at the user's lines."""

from collections.abc import Collection, Iterable
from functools import cache
from pathlib import Path

from leakbench.ctcheck.host_code import Instruction, decode, is_x86
from leakbench.ctcheck.host_observer import HostSite
from leakbench.ctcheck.memcheck import MemcheckError, MemcheckRun
from leakbench.ctcheck.watches import VECTOR_SHIFT, Listing, class_of
from leakbench.errors import KernelError
from leakbench.results import Declassification, Finding, Kind, Location
from leakbench.settings import Assumed
from leakbench.targets.elf.program import Frame, Program
from leakbench.targets.host.program import text_of
from leakbench.targets.toolchain.build import Build
from leakbench.targets.toolchain.places import blamed
from leakbench.targets.toolchain.valgrind_wrappers import PREFIX

_KINDS: dict[str, tuple[Kind, str]] = {
    "UninitCondition": ("branch", "A conditional jump depends on the secret."),
    "UninitValue": ("address", "A memory address, or the target of a jump, depends on the secret."),
}
_LONGEST_INSTRUCTION = 15

# An address, and the name of its function if valgrind has one.
Frames = list[tuple[int, str | None]]


def _instruction_at(program: Program, address: int) -> Instruction | None:
    code = program.read(address, _LONGEST_INSTRUCTION) if is_x86(program) else b""
    return next(iter(decode([(address, code)])), None) if code else None


class HostFindings:
    """Turns memcheck's runs of one build into findings, errors and declassifications."""

    def __init__(self, build: Build, listings: list[Listing], assume: Collection[Assumed]) -> None:
        self._build, self._listings, self._assume = build, listings, assume
        self._library = cache(Program)

    def of(self, run: MemcheckRun) -> list[tuple[int, Finding, HostSite | None]]:
        """Return the findings of a run, each with the number of its call and its instruction."""
        errors = (error for error in self._without_false_positives(run.errors) if _is_leak(error))
        watched = (self._watched(*map(int, event)) for event in run.events["watched"])
        return [*map(self._of_error, errors), *watched]

    def _of_error(self, error: MemcheckError) -> tuple[int, Finding, HostSite | None]:
        """Return an error as `of` does. One in valgrind's own C library has no instruction."""
        finding = self._finding(error.frames, *_KINDS[error.kind])
        found = _instruction_at(self._build.program, error.frames[0][0])
        return error.call, finding, found and HostSite("", found, finding.kind)

    def memory_errors(self, run: MemcheckRun) -> list[tuple[int, KernelError]]:
        """Return the memory errors that are not leaks, each with the number of its call."""
        function = self._build.manifest.function
        return [
            (
                error.call,
                KernelError(
                    f"{function} misuses memory, which can hide a leak. "
                    f"Valgrind says: {error.what}. {error.origin}".strip(),
                    self._stack(error.frames),
                ),
            )
            for error in self._without_false_positives(run.errors)
            if not _is_leak(error)
        ]

    def declassifications(self, run: MemcheckRun) -> Iterable[Declassification]:
        build = self._build
        for line, *words in run.events["declassified"]:
            function, file, reason = (text_of(word).decode(errors="replace") for word in words)
            place = build.places.location(Frame(function, build.manifest.resolve(file), int(line)))
            yield Declassification(**place.model_dump(), reason=reason)

    def _without_false_positives(self, errors: list[MemcheckError]) -> Iterable[MemcheckError]:
        """Yield the errors, less those where memcheck takes a vector shift count for an address."""
        for error in errors:
            if error.kind == "UninitValue" and error.what.endswith("size 1"):
                found = _instruction_at(self._build.program, error.frames[0][0])
                if found and VECTOR_SHIFT.fullmatch(found.name):
                    continue
            yield error

    def _stack(self, frames: Frames) -> list[Location]:
        """Return the source locations of a stack, from our own reading of DWARF.

        Valgrind's lines are not used, since it puts inlined code in another file.
        """
        places = self._build.places
        found = (frame for at, name in frames for frame in places.frames(at) or [Frame(name)])
        return places.stack(frame for frame in found if not str(frame.function).startswith(PREFIX))

    def _finding(self, frames: Frames, kind: Kind, detail: str, text: str | None = None) -> Finding:
        stack = self._stack(frames)
        address = next((at for at, _ in frames if self._build.places.in_users_code(at)), None)
        return Finding.at(
            blamed(stack), kind, detail=detail, stack=stack, address=address, instruction=text
        )

    def _watched(
        self, call: int, listing: int, address: int, *callers: int
    ) -> tuple[int, Finding, HostSite]:
        """Return, as `of` does, a watched instruction that took a secret."""
        library: Path | None = self._listings[listing].library
        found = _instruction_at(self._library(library) if library else self._build.program, address)
        watched = found and class_of(found, self._assume)
        assert found
        assert watched
        frames: Frames = [(0, library.name) if library else (address, None)]
        frames += [(at, None) for at in callers if self._build.places.frames(at)]
        finding = self._finding(frames, watched.kind, watched.detail, found.text)
        return call, finding, HostSite(str(library or ""), found, watched.kind)


def _is_leak(error: MemcheckError) -> bool:
    """Return whether an error comes from a secret, rather than from uninitialised memory.

    Memcheck gives the origin of the latter as "a stack allocation" or "a heap allocation".
    """
    return error.kind in _KINDS and "allocation" not in error.origin
