"""Turns a fit into a model in the units of simulated traces, its file's text, and its charts."""

from dataclasses import dataclass
from importlib.metadata import version
from typing import get_args

import numpy as np
import tomlkit

from leakbench.analysis.leakage_fit import Samples
from leakbench.analysis.timeline import Singles
from leakbench.capture.fitting import Alignment, TestedFit
from leakbench.elements import Element
from leakbench.errors import NoFitError
from leakbench.figures import Chart, Curve
from leakbench.leakage import FETCH, FITTED, MOST_WEIGHT, Kind, Leakage, Origin
from leakbench.settings import MOST_NOISE
from leakbench.targets.toolchain.build import Build

# The most bits that a fitted sample may have. With the noise, it must fit the 12 bits of `power`.
_MOST_LEVEL = 400
_DRAWN_CYCLES, _BINS = 240, 20
_HEADING = """\
# A leakage model that `leakbench calibrate` has fitted. Use it with --leakage.
# Weights and noise are in bits of the default model. [fit] says how they were found.
"""


@dataclass(frozen=True)
class Source:
    """Says what a model is fitted to."""

    build: Build
    recording: str
    simulated: bool
    samples_per_cycle: float


def model_of(source: Source, alignment: Alignment, tested: TestedFit) -> Leakage:
    """Return a fit as a model, whose bit is what one of the default model is worth in the traces.

    If a weight, the noise or a sample would then be out of range, the bit is as much larger.
    """
    samples, fit, default = alignment.samples, tested.fit, alignment.default_fit()
    noise = float((samples.raw - samples.baseline - fit.data)[samples.held_out].std())
    rows = (calls.terms.reshape(-1, len(FITTED))[: 1 << 18] for calls in alignment.calls)
    level = max(float((each @ fit.weights).max()) for each in rows)
    bit = max(
        default.weights[0], fit.weights.max() / MOST_WEIGHT, noise / MOST_NOISE, level / _MOST_LEVEL
    )
    weights: dict[Kind, dict[str, float]] = {"value": {}, "transition": {FETCH.element: 1}}
    for term, weight in zip(FITTED, (fit.weights / bit).round(2).tolist(), strict=True):
        if weight:
            weights[term.kind][term.element] = weight
    if fit.weights.max() < bit / 4:
        raise NoFitError("No model was written, since the leakage is too faint beside the noise.")
    varying = {term.element for term, varies in zip(FITTED, fit.varies, strict=True) if varies}
    origin = Origin(
        target=source.build.manifest.name,
        platform=source.build.platform.name,
        binary=source.build.record.sha256,
        recording=source.recording,
        simulated=source.simulated,
        leakbench=version("leakbench"),
        traces=sum(len(calls.terms) for calls in alignment.calls),
        cycles=int((samples.training | samples.held_out).sum()),
        samples_per_cycle=float(source.samples_per_cycle),
        inverted=fit.inverted,
        r2=round(samples.r2(samples.baseline + fit.data), 5),
        r2_of_instructions=round(samples.r2(samples.baseline), 5),
        data_r2=round(samples.data_r2(fit), 3),
        data_r2_of_shuffled=round(samples.data_r2(tested.control), 3) + 0,
        data_r2_of_default=round(samples.data_r2(default), 3) + 0,
        t=round(tested.t, 1),
        unexercised=[e for e in get_args(Element) if e not in varying and e != FETCH.element],
    )
    return Leakage(
        format=2,
        noise=min(round(noise / float(bit), 1), MOST_NOISE),
        value=weights["value"],
        transition=weights["transition"],
        fit=origin,
    )


def text_of(model: Leakage) -> str:
    return _HEADING + tomlkit.dumps(model.model_dump(exclude_none=True))


def _drawn(samples: Samples, tested: TestedFit) -> slice:
    """Return a run of samples with held-out ones, around the middle of those that have data."""
    held = np.flatnonzero(samples.held_out & (tested.fit.data != 0))
    used, middle = samples.training | samples.held_out, int(held[len(held) // 2])
    first, end = max(middle - _DRAWN_CYCLES // 2, 0), middle + _DRAWN_CYCLES // 2
    gaps = first + np.flatnonzero(np.convolve(~used[first:end], np.ones(3), "same") == 3)
    return slice(
        int(gaps[gaps < middle].max(initial=first - 2)) + 2,
        int(gaps[gaps > middle].min(initial=end + 1)) - 1,
    )


def charts_of(alignment: Alignment, tested: TestedFit) -> list[Chart]:
    """Return charts of recorded against predicted samples: along a trace, and over all held out."""
    samples, span = alignment.samples, _drawn(alignment.samples, tested)
    left, held = samples.raw - samples.baseline, samples.held_out
    cycles = [float(cycle) for cycle in range(len(left[span]))]

    def along(title: str, recorded: Singles, predicted: Singles) -> Chart:
        curves = [
            Curve(name=name, x=cycles, y=values[span].tolist())
            for name, values in (("recorded", recorded), ("predicted", predicted))
        ]
        return Chart(title=title, x_label="cycle", y_label="sample, less the mean", curves=curves)

    def binned(name: str, values: Singles) -> Curve:
        bins = np.array_split(np.argsort(tested.fit.data[held]), _BINS)
        x, y = ([float(v[rows].mean()) for rows in bins] for v in (tested.fit.data[held], values))
        return Curve(name=name, x=x, y=y)

    recorded = binned("recorded", left[held])
    ideal = Curve(name="a perfect fit", x=recorded.x, y=recorded.x, limit=True)
    return [
        along("Samples", samples.raw, samples.baseline + tested.fit.data),
        along("What the instructions leave of the same samples", left, tested.fit.data),
        Chart(
            title=f"That remainder, in {_BINS} groups by prediction, for all held-out samples",
            x_label="mean predicted",
            y_label="mean recorded",
            curves=[recorded, ideal],
        ),
    ]
