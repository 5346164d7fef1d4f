"""Estimates how fast a board gives traces, by a model of its firmware, its serial line and USB."""

from leakbench.capture.boards.calibration import SetUp, samples_for
from leakbench.capture.boards.calls import Calls
from leakbench.capture.boards.driver import Window, idle_turns, overhead_cycles
from leakbench.capture.boards.link import CYCLES_PER_BIT, UPLOAD_BYTES
from leakbench.capture.boards.models import MODELS
from leakbench.capture.checkpoint import Acquisition
from leakbench.capture.store import Store
from leakbench.targets.platforms.scope_settings import BoardSettings

# These times are assumed, and were not measured on a scope.
_CAPTURE_SECONDS, _REQUEST_SECONDS, _SAMPLES_A_SECOND = 0.015, 0.005, 4e6
_GO_BYTES, _PIECE_BYTES = 62, 30  # the serial bytes of a request and its replies, without data


def estimate_trace_time(
    acquisition: Acquisition[BoardSettings], store: Store | None
) -> tuple[float, SetUp, str]:
    """Return the seconds that a trace takes, the set-up, and a phrase on how it is captured.

    The seconds include the trace's share of the controls. The set-up is that of `store`, if given.
    """
    settings, calls = acquisition.platform_settings, Calls(acquisition.build, acquisition.inputs)
    set_up = (
        SetUp.model_validate(store.provenance["set_up"])
        if store
        else _predicted_set_up(acquisition, calls)
    )
    byte = 10 * CYCLES_PER_BIT / set_up.clock
    given = [a.name for a in acquisition.build.manifest.slots if a.role != "output"]
    sizes = [] if set_up.expands else [acquisition.inputs.dtype[name].itemsize for name in given]
    upload = sum(
        -(-size // UPLOAD_BYTES) * (_REQUEST_SECONDS + _PIECE_BYTES * byte) + size * byte
        for size in sizes
    )

    def seconds(window: Window, cycles: float, fewest: int, upload: float) -> float:
        total = 0.0
        for shot in window.shots:
            call = cycles + 3 * idle_turns(shot, set_up.samples_per_cycle, fewest)
            each = call / set_up.clock + shot.samples / _SAMPLES_A_SECOND
            total += (_CAPTURE_SECONDS + _GO_BYTES * byte + upload + shot.calls * each) / shot.kept
        return total

    window = set_up.window
    trace = seconds(
        window,
        calls.calibration_cycles.mean() + overhead_cycles(calls),
        calls.fewest_cycles,
        upload,
    )
    share = settings.control_every and settings.control_traces / settings.control_every
    shot = window.shots[0]
    ways = {
        f"stitched from {len(window.shots)} captures": window.shots[1:],
        f"{shot.kept} to a capture": shot.kept > 1,
        "streamed": shot.streams,
        "with inputs sent each time": not set_up.expands,
    }
    how = [f"{set_up.samples:,} samples on a {set_up.scope_model}", *filter(ways.get, ways)]
    total = trace + share * (trace + seconds(set_up.known_leak, 1000, 0, 0))
    return total, set_up, f"{', '.join(how)}; a real board's time, by a model"


def _predicted_set_up(acquisition: Acquisition[BoardSettings], calls: Calls) -> SetUp:
    """Return the set-up that calibration is expected to find, without using a board."""
    settings, calibration_cycles = acquisition.platform_settings, calls.calibration_cycles
    model = MODELS[settings.scope_model or calls.board.scope]
    (clock, each), cycles = model.clocks(settings), int(calibration_cycles.max())
    return SetUp(
        scope_model=model.name,
        serial_number="",
        clock=clock,
        samples_per_cycle=each,
        offset=settings.offset,
        samples=samples_for(
            settings, cycles, calibration_cycles.min() != calibration_cycles.max(), each
        ),
        cycles=cycles,
        expands=settings.batch and calls.can_expand,
        segments=settings.segments,
        stream=settings.stream,
    )
