"""Describes a fitted leakage model: in sentences, and on a page with its plots."""

from collections.abc import Sequence
from typing import get_args

from leakbench.elements import Element
from leakbench.figures import Chart
from leakbench.leakage import Leakage
from leakbench.reports.html import plotly_source, template
from leakbench.results import counted


def summary_of(model: Leakage) -> list[str]:
    """Return sentences on how well a fitted model predicts its held-out samples."""
    fit = model.fit
    assert fit
    traces = counted(fit.traces, "simulated trace" if fit.simulated else "trace")
    sentences = [
        f"The model is fitted to {fit.cycles:,} cycles in {traces} of {fit.target}.",
        f"On held-out samples R² is {fit.r2:.3f}, and the instruction sequence alone gives "
        f"{fit.r2_of_instructions:.3f}.",
        f"Of the variance that this leaves, the data explains {fit.data_r2:.3f} by these weights, "
        f"{fit.data_r2_of_default:.3f} by the default model, and {fit.data_r2_of_shuffled:.3f} "
        f"with shuffled inputs (t = {fit.t:,.1f}).",
        f"The noise is {model.noise:g} bits.",
    ]
    if fit.unexercised:
        names = ", ".join(fit.unexercised)
        sentences.append(
            f"The inputs hardly change these elements, so they have no weight: {names}."
        )
    return sentences


def page_of(model: Leakage, charts: Sequence[Chart]) -> str:
    """Return a page that needs no network, with a model's weights and the charts of its fit."""
    return (
        template()
        .environment.get_template("calibration.html")
        .render(
            model=model,
            summary=summary_of(model),
            elements=get_args(Element),
            charts=charts,
            plotly=plotly_source(),
        )
    )
