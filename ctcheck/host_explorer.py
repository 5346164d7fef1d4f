"""Makes ctgrind's calls on the host without valgrind, to see which reach new code or fail."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from leakbench.ctcheck.exploration import Series, Trial
from leakbench.ctcheck.host_code import Instruction, coverage_list
from leakbench.errors import KernelError
from leakbench.targets.host.program import HostProgram, text_of
from leakbench.targets.inputs import RETURN, Frames

# The struct `lb_call` of targets/src/harness/lb_host.h, and the values of its `stage`.
_CALL = np.dtype(
    [
        (name, "u1")
        for name in ("fresh", "optional", "fails", "repeats", "stage", "new_code", "changed")
    ]
)
NOT_MADE, BEGUN, RETURNED = range(3)

_SECONDS = 10.0  # of processor time, for each stage of the search
_LAUNCH_SECONDS = 0.01  # charged for starting the harness again after a crash


def calls_of(series: Sequence[Series]) -> tuple[Frames, NDArray[np.void]]:
    """Return the frames of all these series, and the harness's record of each call."""
    frames = np.concatenate([each.frames for each in series], dtype=series[0].frames.dtype)
    calls, lengths = np.zeros(len(frames), _CALL), [len(each.frames) for each in series]
    calls["fresh"][np.cumsum(lengths) - lengths] = 1
    calls["optional"] = np.repeat([each.optional for each in series], lengths)
    calls["repeats"] = np.repeat([each.repeats for each in series], lengths)
    calls["fails"][np.cumsum(lengths) - 1] = [each.crashes for each in series]
    return frames, calls


def one_by_one(frames: Frames) -> list[Series]:
    """Return a series of one call for each frame, so that each starts from fresh static data."""
    return [Series(frames[i : i + 1]) for i in range(len(frames))]


def changes_results(program: HostProgram, frames: Frames, run: Callable[[], Frames]) -> bool:
    """Return whether `run`, which calls with breakpoints, gives other results than plain calls.

    It does if a breakpoint has replaced what is really data.
    """
    names = [RETURN, *(slot.name for slot in program.inputs.manifest.slots if not slot.is_opaque)]

    def results(after: Frames) -> list[bytes]:
        return [after[name].tobytes() for name in names]

    plain = results(program.call(frames))
    try:
        return results(run()) != plain and results(program.call(frames)) == plain
    except KernelError:
        return True


class HostExplorer:
    """Runs the harness in its mode "explore", and records which instructions were reached."""

    def __init__(self, program: HostProgram, instructions: list[Instruction]) -> None:
        self._program, self._covered = program, coverage_list(instructions)
        self._seconds = _SECONDS
        self.changed_static_data = False
        self.libraries: list[Path] = []
        self.repeating: list[bool] = []  # for each held call, whether it reached no new code

    @property
    def sees_coverage(self) -> bool:
        return len(self._covered) > 0

    @property
    def executed(self) -> list[int]:
        """Return the addresses of the instructions that calls have reached."""
        return [int(at) for at in self._covered["address"][self._covered["reached"] > 0]]

    def begin(self, held: Frames) -> KernelError | None:
        """Make the calls with the held inputs. Return the failure of one, if one fails."""

        def covered() -> Frames:
            after, calls, failure = self._launch(one_by_one(held))
            self.repeating = [self.sees_coverage and not new for new in calls["new_code"]]
            if failure:
                raise failure
            return after

        try:
            if changes_results(self._program, held, covered):
                self._covered = self._covered[:0]
                covered()
        except KernelError as failure:
            self._covered = self._covered[:0]
            return failure
        self.renew_budget()
        return None

    def _launch(
        self, series: Sequence[Series]
    ) -> tuple[Frames, NDArray[np.void], KernelError | None]:
        frames, calls = calls_of(series)
        more = calls, self._covered, self._seconds
        events, after, failure = self._program.attempt("explore", frames, more)
        self._seconds -= sum(float(used) for (used,) in events["seconds"]) + _LAUNCH_SECONDS
        self.changed_static_data |= bool(calls["changed"].any())
        self.libraries = [Path(os.fsdecode(text_of(word))) for (word,) in events["library"]]
        return after, calls, failure

    def may_affect_path(self, arguments: list[str]) -> bool:
        return bool(arguments) and self.sees_coverage

    def renew_budget(self) -> None:
        self._seconds = _SECONDS

    def run_series(self, series: Sequence[Series]) -> list[Trial]:
        trials: list[Trial] = []
        while waiting := series[len(trials) :]:
            after, calls, failure = self._launch(waiting)
            if failure and BEGUN not in calls["stage"]:
                raise failure  # no call was running, so the harness itself failed
            first = 0
            for each in waiting:
                own = slice(first, first := first + len(each.frames))
                trials.append(self._trial(after[own], calls[own], failure))
                if trials[-1].crashed:
                    break
        return trials

    def _trial(self, after: Frames, calls: NDArray[np.void], crash: KernelError | None) -> Trial:
        failures = []
        for i in np.flatnonzero(calls["stage"] == RETURNED):
            try:
                self._program.inputs.check_returns(after[i : i + 1])
            except KernelError as wrong:
                failures.append(wrong)
        crashed = BEGUN in calls["stage"]
        return Trial(
            made=int(np.count_nonzero(calls["stage"])),
            new_code=int(np.max(np.flatnonzero(calls["new_code"]) + 1, initial=0)),
            failures=[*failures, crash] if crashed and crash else failures,
            crashed=crashed,
        )
