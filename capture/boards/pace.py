"""Estimates how fast a bench gives traces, by a model of USB and of what the board does."""

from collections.abc import Callable

from leakbench.capture.boards.calibration import SetUp, samples_for
from leakbench.capture.boards.driver import Duration, Window
from leakbench.capture.boards.models import MODELS, Shot
from leakbench.capture.boards.plugin import model_of
from leakbench.targets.platforms.scope_settings import MAX_BOARD_SAMPLES, BoardSettings

# These times are assumed, and were not measured on a scope.
_CAPTURE_SECONDS, REQUEST_SECONDS, _SAMPLES_A_SECOND = 0.015, 0.005, 4e6

# Returns the seconds that the board takes for one capture: of the function, or of the known leak.
BoardSeconds = Callable[[Shot, bool], float]


def predicted_set_up(
    settings: BoardSettings,
    usual_model: str,
    call: Duration | None,
    external_clock: bool = False,
    **more: bool,
) -> SetUp:
    """Return the set-up that calibration is expected to find, without using a board."""
    model = MODELS[settings.scope_model or usual_model]
    clock, each = model.clocks(settings, external_clock)
    if settings.oscilloscope:
        model = model_of(settings.oscilloscope, 8, MAX_BOARD_SAMPLES)
        each = settings.samples_per_cycle or 4
    unknown = not (call or settings.samples)
    return SetUp(
        scope_model=model.name,
        serial_number="",
        oscilloscope=model if settings.oscilloscope else None,
        clock=clock,
        samples_per_cycle=each,
        offset=settings.offset,
        samples=MODELS["lite"].samples if unknown else samples_for(settings, call, each),
        cycles=call.cycles if call else 0,
        stream=settings.stream,
        **{"expands": False, "segments": False} | more,
    )


def trace_time(set_up: SetUp, settings: BoardSettings, board: BoardSeconds) -> tuple[float, str]:
    """Return the seconds of a trace, with its share of the controls, and how it is captured."""

    def seconds(window: Window, known_leak: bool) -> float:
        return sum(
            (_CAPTURE_SECONDS + board(s, known_leak) + s.calls * s.samples / _SAMPLES_A_SECOND)
            / s.kept
            for s in window.shots
        )

    window, shot = set_up.window, set_up.window.shots[0]
    trace = seconds(window, False)
    share = settings.control_every and settings.control_traces / settings.control_every
    ways = {
        f"stitched from {len(window.shots)} captures": window.shots[1:],
        f"{shot.kept} to a capture": shot.kept > 1,
        "streamed": shot.streams,
        "with inputs sent each time": not set_up.expands,
        "a length that is assumed": not (set_up.cycles or settings.samples),
    }
    how = [f"{set_up.samples:,} samples on a {set_up.scope_model}", *filter(ways.get, ways)]
    total = trace + share * (trace + seconds(set_up.known_leak, True))
    return total, f"{', '.join(how)}; a real board's time, by a model"
