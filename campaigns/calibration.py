"""`calibrate` fits a leakage model to traces of a known binary, and writes it with a plot."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np

from leakbench.campaigns.execution import Progress
from leakbench.campaigns.fitted_model import Source, charts_of, model_of, text_of
from leakbench.capture.checkpoint import Acquisition, CaptureSettings
from leakbench.capture.fitting import (
    FEWEST_CYCLES,
    Alignment,
    Calls,
    TestedFit,
    after_trigger,
    by_phase,
    emulated,
    starts_near,
)
from leakbench.capture.known_inputs import KnownCalls, drawn_calls, known_calls, traces_of
from leakbench.capture.recordings.formats import open_recordings
from leakbench.capture.recordings.recording import Recording
from leakbench.capture.store import Store, open_store
from leakbench.errors import InputError, NoFitError
from leakbench.leakage import Leakage
from leakbench.reports.calibration import page_of
from leakbench.results import Level
from leakbench.settings import PlatformSettings, Value
from leakbench.simulator.cores import CORES
from leakbench.simulator.emulator import Emulator
from leakbench.simulator.terms import TermCounter
from leakbench.targets import load_target
from leakbench.targets.inputs import Frames, Inputs, Numbers, cases_of
from leakbench.targets.platforms import PLATFORMS
from leakbench.targets.platforms.boards import BOARDS
from leakbench.targets.toolchain.build import Build, Builder
from leakbench.targets.toolchain.compilers import BUNDLED, find_compiler
from leakbench.tomlfile import suggest

_MOST_CYCLES = 8_000_000  # modelled, of all calls that are used
_MOST_SAMPLES = 40_000_000  # of all traces that are used
_MOST_TRACES = 2048
_SEARCHES = 1 << 8, 1 << 18, 1 << 21  # the first recorded cycles in which a call is sought
_TRIED_CYCLES = 1 << 20  # of a long call, on which a search is tested


@dataclass(frozen=True)
class Calibration:
    """Holds a fitted model, and names the files that have it and its plot."""

    model: Leakage
    file: Path
    plot: Path


def calibrate(
    target: str | Path,
    recording: str | Path,
    out: str | Path,
    *,
    inputs: Mapping[str, str] | None = None,
    samples_per_cycle: float | None = None,
    samples: tuple[int, int | None] = (0, None),
    array: str | None = None,
    platform: str | None = None,
    cc: str | None = None,
    opt: str | None = None,
    parameters: Mapping[str, Value] | None = None,
    progress: Progress | None = None,
) -> Calibration:
    """Fit a model to a recording of a target, and write it to `out`, with a page beside it.

    Raise NoFitError, and write nothing, if the inputs do not predict the traces.
    """
    path, file = Path(recording), Path(out)
    plot = _refuse_files(file)
    with open_recordings(path, array or ("power" if path.is_dir() else None)) as (recorded, *_):
        store = open_store(path) if path.is_dir() else None
        build = _built(target, parameters or {}, recorded, platform, cc, opt)
        emulator, known = _calls(build, recorded, store, inputs or {})
        set_up = store.provenance.get("set_up", {}) if store else {}
        per_cycle = (
            set_up.get("samples_per_cycle") if samples_per_cycle is None else samples_per_cycle
        )
        window = _window(recorded, samples, per_cycle)
        assert per_cycle
        start = None
        # A user's own firmware may trigger long before the call, which is then sought.
        if set_up and recorded.build.get("platform") in BOARDS:
            late, start = after_trigger(set_up["offset"] + window.start, per_cycle)
            window = window[late:]
        frames, cycles = _affordable(
            emulator, known, len(window), len(window) / per_cycle, start or 0
        )
        traces = traces_of(recorded, known.rows[: len(frames)], window)
    if not np.ptp(traces):
        raise InputError(f"all samples of {path} are the same")
    counter, skipped = TermCounter(emulator), max(-(start or 0), 0)
    calls = emulated(counter, frames, cycles, skipped, by_phase(traces, per_cycle))
    spare = _spare(emulator, counter, frames, calls, skipped) if len(frames) == 1 else None
    advance = partial(progress or (lambda *_: None), "calibrate")
    advance(0, 100)
    alignment, tested = _aligned(calls, spare, start, lambda share: advance(int(90 * share), 100))
    if tested.refusal:
        raise NoFitError(
            f"No model was written, since {tested.refusal}. Check that the binary, the inputs and "
            "the samples per cycle are those of the recording."
        )
    source = Source(build, path.absolute().name, recorded.simulated, per_cycle)
    model = model_of(source, alignment, tested)
    texts = text_of(model), page_of(model, charts_of(alignment, tested))
    file.parent.mkdir(parents=True, exist_ok=True)
    for where, text in zip((file, plot), texts, strict=True):
        with where.open("x", encoding="utf-8", errors="replace") as opened:
            opened.write(text)
    advance(100, 100)
    return Calibration(model, file, plot)


def _refuse_files(file: Path) -> Path:
    """Return the path of the plot, or refuse if it or the model's own is taken."""
    if file.suffix != ".toml":
        raise InputError(f"{file}: the model's file must end in .toml")
    for path in (file, plot := file.with_suffix(".html")):
        if path.exists() or path.is_symlink():
            raise InputError(f"{path} exists, and calibrate replaces no file: give another --out")
    return plot


def _built(
    target: str | Path,
    parameters: Mapping[str, Value],
    recorded: Recording,
    platform: str | None,
    cc: str | None,
    opt: str | None,
) -> Build:
    """Build the target as the options say, or else as the recording does."""
    manifest = load_target(target, Path(), parameters)
    said = {} if manifest.firmware else recorded.build
    cores = {name: p for name, p in PLATFORMS.items() if p.core in CORES and p.runs(manifest)}
    if not cores:
        raise InputError(
            f"calibrate emulates a function, and no core runs {manifest.name}. For firmware of "
            "your own, give a manifest of a function in its ELF file."
        )
    name = platform or said.get("platform") or min(cores, key="cortex-m4".__ne__)
    if name not in cores:
        raise InputError(
            f"calibrate cannot emulate {manifest.name} on {name}: {suggest(name, cores)}"
        )
    compiler, level = (
        find_compiler(cc or said.get("compiler", BUNDLED)),
        opt or said.get("opt", "O2"),
    )
    if level not in get_args(Level) and not manifest.firmware:
        raise InputError(f"--opt {level}: {suggest(level, get_args(Level))}")
    return Builder().build(manifest, cores[name], compiler, level)


def _calls(
    build: Build, recorded: Recording, store: Store | None, fields: Mapping[str, str]
) -> tuple[Emulator, KnownCalls]:
    """Return an emulator of the build, and the calls of the recording."""
    manifest, size = build.manifest, build.platform.pointer_size
    seed = store.identity.get("seed", 0) if store else 0
    each_case = [Inputs(manifest, size, seed, case) for case in cases_of(manifest)]
    if store and not manifest.firmware:
        settings = CaptureSettings(channels=["power"])
        acquisition = Acquisition(build, each_case[0], settings, PlatformSettings())
        if acquisition.location({}).identity["binary"] != store.identity.get("binary"):
            raise InputError(
                f"{recorded.path} has the traces of another binary than this build of "
                f"{manifest.name}: give the same manifest, sources and --param as to that run"
            )
    if not (store and manifest.prepare and store.keeps_prepared_inputs):
        return Emulator(build, each_case[0]), known_calls(recorded, each_case[0], fields)
    for emulator in (Emulator(build, inputs) for inputs in each_case):
        if known := drawn_calls(recorded, emulator):
            return emulator, known
    raise InputError(f"{recorded.path} has other inputs than those that {manifest.name} draws")


def _window(recorded: Recording, samples: tuple[int, int | None], per_cycle: float | None) -> range:
    if per_cycle is None:
        raise InputError(
            f"{recorded.path} does not say how it was sampled: give --samples-per-cycle"
        )
    if not 1 <= per_cycle <= 10_000:
        raise InputError(f"--samples-per-cycle {per_cycle:g}: give a number from 1 to 10,000")
    window = range(recorded.samples.width)[slice(*samples)]
    if len(window) < (FEWEST_CYCLES + 1) * per_cycle:
        raise InputError(
            f"{len(window):,} samples of {recorded.path} are chosen, which is fewer than "
            f"{FEWEST_CYCLES + 1} cycles"
        )
    return window


def _affordable(
    emulator: Emulator, known: KnownCalls, samples: int, recorded: float, start: int
) -> tuple[Frames, Numbers]:
    """Return as many calls as fit the limits, and the cycles of each that a trace can show.

    Refuse them if the recording has results that they do not give.
    """
    skipped = max(-start, 0)
    most = min(int(1.3 * (skipped + recorded)), _MOST_CYCLES)
    first = min(int(emulator.time(known.frames[:1].copy())[0][0]), most)
    count = max(min(_MOST_TRACES, _MOST_CYCLES // first, _MOST_SAMPLES // samples), 1)
    after = known.frames[:count].copy()
    cycles = np.minimum(emulator.time(after)[0], most)
    for name, results in known.results.items():
        if wrong := int((after[name] != results[:count]).reshape(len(after), -1).any(axis=1).sum()):
            raise InputError(
                f"the binary gives another `{name}` than the recording has, in {wrong:,} of "
                f"{len(after):,} calls: check the binary, and the order of each input's bytes"
            )
    if cycles.min() < skipped + FEWEST_CYCLES:
        raise InputError(
            f"the traces cover under {FEWEST_CYCLES} cycles of a call, within its first "
            f"{_MOST_CYCLES:,}"
        )
    count = max(int(np.searchsorted(cycles.cumsum(), _MOST_CYCLES, "right")), 1)
    return known.frames[:count], cycles[:count]


def _spare(
    emulator: Emulator, counter: TermCounter, frames: Frames, calls: list[Calls], skipped: int
) -> Calls:
    """Return the one call again, with other values of all arguments that are not public."""
    frame, fresh = frames.copy(), emulator.inputs.sample(2)[1:]
    for argument in emulator.build.manifest.slots:
        if argument.role in ("secret", "random"):
            frame[argument.name] = fresh[argument.name]
    cycles = np.array([skipped + len(calls[0].timeline)])
    return emulated(counter, frame, cycles, skipped, calls[0].samples)[0]


def _aligned(
    calls: list[Calls], spare: Calls | None, start: int | None, advance: Callable[[float], None]
) -> tuple[Alignment, TestedFit]:
    """Align and fit the calls. Without a `start`, search ever more of the traces for it."""
    if start is None:
        recorded, modelled = calls[0].samples.shape[2], len(calls[0].timeline)
        last = max(recorded - 3 * modelled // 4, recorded // 8, 1)
        is_long = len(calls[0].terms) == 1 and modelled > 2 * _TRIED_CYCLES
        tried = [calls[0].head(_TRIED_CYCLES)] if is_long else calls
        control = (spare or calls[1]).head(_TRIED_CYCLES) if is_long else spare
        for end in sorted({min(each, last) for each in _SEARCHES}):
            alignment = Alignment(tried, range(-FEWEST_CYCLES, end), control)
            tested = alignment.of_terms()
            if not tested.refusal:
                break
        if tested.refusal or not is_long:
            return alignment, tested
        alignment = Alignment(calls, alignment.start, spare, advance)
    else:
        alignment = Alignment(calls, starts_near(start), spare, advance)
    return alignment, alignment.of_terms()
