"""The time and the disk that a campaign will take, found without running it."""

import math
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from leakbench.campaigns.campaign import Campaign
from leakbench.campaigns.job import Job
from leakbench.campaigns.keeping import Shelf, shelves
from leakbench.campaigns.runner import cores_for
from leakbench.campaigns.store import check_store, made_store
from leakbench.campaigns.store_size import board_bytes, cw305_bytes, simulated_bytes
from leakbench.campaigns.studies import MODULES
from leakbench.errors import LeakbenchError
from leakbench.targets.boards import Board
from leakbench.targets.build import Builder
from leakbench.targets.emulator import Emulator
from leakbench.targets.hardware.design import Design
from leakbench.targets.hardware.simulator import Simulator
from leakbench.targets.hardware.verilator import CW305
from leakbench.targets.platforms import HOST

_TIMED_CALLS = 8
_CW305_SECONDS, _CW305_SAMPLES_A_SECOND = 0.025, 4e6  # assumed, and not measured on a board
_FOLLOWING_SECONDS = 1.0  # for ctgrind and taint, which follow a few calls


@dataclass(frozen=True)
class Estimate:
    """Of one check. `traces` are those still to take; `problem` is why it would not run."""

    check: str
    seconds: float = 0
    bytes: int = 0
    traces: int = 0
    how: str = ""
    problem: str | None = None


def estimate_campaign(
    campaign: Campaign, out: str | Path, jobs: int | None = None
) -> list[Estimate]:
    """Build a campaign's targets, and reckon each check. Stores in `out` are read, not changed."""
    builder, cores, estimates = Builder(), cores_for(jobs), []
    for job in campaign.jobs:
        try:
            built = builder.build(job.manifest, job.platform, job.compiler, job.opt)
            places = shelves(built, job.settings, Path(out))
            parts = [_estimate(job, shelf, len(places), cores) for shelf in places]
        except LeakbenchError as error:
            estimates.append(Estimate(str(job), problem=str(error)))
            continue
        seconds, size, traces = (
            sum(getattr(p, key) for p in parts) for key in ("seconds", "bytes", "traces")
        )
        estimates.append(Estimate(str(job), seconds, size, traces, parts[0].how))
    return estimates


def _estimate(job: Job, shelf: Shelf, cases: int, cores: int) -> Estimate:
    settings, stores = job.settings, job.check.stores(job.settings)
    if not job.check.compares:
        return Estimate("", _FOLLOWING_SECONDS)
    if job.platform is HOST:
        return Estimate("", settings.seconds, how="at most, unless a leak is in doubt")
    traces, store = settings.traces, None
    if stores:
        check_store(shelf.path, shelf.identity)
        if store := made_store(shelf.path):
            excluded = sum(end - first for first, end in store.state.get("excluded", []))
            traces = max(traces - store.rows + excluded, 0)
    if isinstance(job.platform, Board):
        from leakbench.campaigns.boards.pace import pace_of

        seconds, set_up, how = pace_of(shelf, store)
        traces = math.floor(min(traces, 3600 * (settings.hours or math.inf) / cases / seconds))
        size = board_bytes(shelf, set_up, traces, resumed=store is not None)
    elif job.platform is CW305:
        cycles = _emulated(shelf, recording=False)[1]
        samples = settings.samples or cycles * (settings.samples_per_cycle or 4)
        seconds = _CW305_SECONDS + samples / _CW305_SAMPLES_A_SECOND
        size = cw305_bytes(shelf, round(samples), traces)
        how = f"about {samples:,.0f} samples; a real board's time, by a model"
    else:
        seconds, _ = _emulated(shelf, recording=job.check.name != "dudect")
        seconds, how = seconds / cores, "simulated, at the speed of a few calls here"
        if job.check.name in MODULES:
            seconds, how = 2 * seconds, f"{how}; a study's own arithmetic is not counted"
        size = simulated_bytes(shelf, traces) if stores and traces else 0
    return Estimate("", traces * seconds, size, traces, how)


def _emulated(shelf: Shelf, recording: bool) -> tuple[float, float]:
    """Return the seconds and the samples of a call."""
    build, inputs = shelf.build, shelf.inputs
    emulator = Simulator(build, inputs) if isinstance(build, Design) else Emulator(build, inputs)

    def samples() -> int:
        frames = shelf.inputs.sample(_TIMED_CALLS)
        if recording and isinstance(emulator, Simulator):
            return sum(len(calls.records) for calls in emulator.record(frames))
        if recording and isinstance(emulator, Emulator):
            return sum(len(made.fetch) for _, made in emulator.record(frames))
        return int(np.sum(emulator.time(frames)[1]))

    samples()  # the first calls decode the code
    began, count = time.perf_counter(), samples()
    return (time.perf_counter() - began) / _TIMED_CALLS, count / _TIMED_CALLS
