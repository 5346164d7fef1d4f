"""The tvla check on a board."""

import math
import time
from contextlib import closing
from pathlib import Path

from leakbench.campaigns.boards.models import MODELS
from leakbench.campaigns.boards.scope import Bench, NoScopeError, UsbBench
from leakbench.campaigns.boards.session import Session, session_of
from leakbench.campaigns.boards.verdict import Judge
from leakbench.campaigns.keeping import Work, file_name, shelves
from leakbench.campaigns.recordings.table import digest_of
from leakbench.campaigns.virtual.scope import VirtualBench
from leakbench.errors import KernelError
from leakbench.results import Outcome, worst
from leakbench.settings import Settings
from leakbench.targets.boards import Board
from leakbench.targets.build import Build
from leakbench.targets.faults import cut_short, unless_unread
from leakbench.targets.image import Image

# Results so far are published this often, or less if that would take over a fiftieth of the time.
PUBLISH_SECONDS, _PUBLISH_SHARE = 10.0, 50


def bench_for(board: Board, settings: Settings, image: Path) -> Bench:
    if settings.scope == "usb":
        return UsbBench(board, settings.serial_number)
    model = MODELS[settings.scope_model or board.scope]
    flashed = None if settings.flash else image
    return VirtualBench(board, model, settings.seed, settings.noise, flashed)


def run(build: Build, settings: Settings, work: Work) -> list[Outcome]:
    board, places = build.platform, shelves(build, settings, work.directory)
    assert isinstance(board, Board)
    image = Image(build.path, board).save(work.directory / "firmware" / file_name(build))
    by_case, unread = [], set(build.manifest.tested)
    try:
        with closing(bench_for(board, settings, image)) as bench:
            for number, shelf in enumerate(places):
                with session_of(shelf, bench, image) as session:
                    session.fill(_Watch(session, work, number, len(places)).go_on)
                    by_case.append(_hashed(Judge(session, len(places)).outcomes(), session))
                    unread &= {*session.calls.emulator.unread_secrets()}
                if session.growth.stopped:
                    break
    except NoScopeError as error:
        skipped = [
            Outcome(channel="power", order=order, verdict="skipped", reason=str(error))
            for order in settings.orders
        ]
        return [worst(each) for each in zip(*by_case, skipped, strict=True)]
    except KernelError as failure:
        return cut_short(by_case, failure)
    return [unless_unread(_worst(each), sorted(unread)) for each in zip(*by_case, strict=True)]


def _hashed(outcomes: list[Outcome], session: Session) -> list[Outcome]:
    digest = {"traces_sha256": digest_of(session.series.counted("power"))}
    return [each.model_copy(update={"metrics": each.metrics | digest}) for each in outcomes]


def _worst(outcomes: tuple[Outcome, ...]) -> Outcome:
    """Of clean outcomes that were stopped on time, the one with the fewest traces speaks for
    all."""
    if any(outcome.verdict != "no-leak-found" for outcome in outcomes):
        return worst(outcomes)
    fewest = min(outcome.metrics["traces"] or 0 for outcome in outcomes)
    return worst(outcome for outcome in outcomes if outcome.metrics["traces"] == fewest)


class _Watch:
    """Reports on the fixed value `number` of `cases`, and gives it its share of the hours."""

    def __init__(self, session: Session, work: Work, number: int, cases: int) -> None:
        self._session, self._work, self._number, self._cases = session, work, number, cases
        now = time.monotonic()
        self._end = now + 3600 * (session.settings.hours or math.inf) / cases
        self._next = now + PUBLISH_SECONDS

    def go_on(self) -> bool:
        taken, wanted = self._session.series.traces, self._session.settings.traces
        self._work.advance(self._number * wanted + taken, self._cases * wanted)
        if (now := time.monotonic()) >= self._next:
            outcomes = Judge(self._session, self._cases).so_far()
            self._work.publish([self._provisional(outcome, taken, wanted) for outcome in outcomes])
            self._next = now + max(PUBLISH_SECONDS, _PUBLISH_SHARE * (time.monotonic() - now))
        return now < self._end

    def _provisional(self, outcome: Outcome, taken: int, wanted: int) -> Outcome:
        """Each look would be one more chance of a false alarm, so none is a verdict."""
        which = f" of fixed value {self._number + 1}" * (self._cases > 1)
        over = outcome.metrics["leaking_samples"]
        reason = (
            f"Under way, at {taken:,} of {wanted:,} traces{which}. "
            f"Samples over the threshold so far: {over:,}."
        )
        return outcome.model_copy(
            update={"verdict": "inconclusive", "reason": reason, "summary": None}
        )
