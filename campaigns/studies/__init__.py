"""The checks that say what leaks, how much, and whether it can be used.

Each module has `slots(settings)` and `run(evidence, settings)`, and is imported when it is needed.
"""

from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import TYPE_CHECKING, Protocol, cast

from leakbench.results import Outcome, Slot, Study
from leakbench.settings import Advance, Settings
from leakbench.targets.build import Build
from leakbench.targets.faults import unless_unread

if TYPE_CHECKING:
    from leakbench.campaigns.studies.evidence import Evidence

MODULES: dict[Study, str] = {
    "grouped": "grouped",
    "chi2": "shapes",
    "bivariate": "pairs",
    "snr": "signal",
    "information": "amount",
    "cpa": "recovery",
    "template": "profiling",
}


class Method(Protocol):
    def slots(self, settings: Settings) -> list[Slot]: ...

    def run(self, evidence: "Evidence", settings: Settings) -> list[Outcome]:
        """Return an outcome for each slot."""


def method_of(study: Study) -> Method:
    return cast(Method, import_module(f"{__package__}.{MODULES[study]}"))


def slots(study: Study, settings: Settings) -> list[Slot]:
    return method_of(study).slots(settings)


def run(
    study: Study, build: Build, settings: Settings, jobs: int, advance: Advance
) -> list[Outcome]:
    from leakbench.campaigns.studies.emulated import Emulated

    with ThreadPoolExecutor(jobs) as pool:
        evidence = Emulated(build, settings, pool, jobs, advance)
        outcomes = method_of(study).run(evidence, settings)
    source = evidence.calls("fresh")[0].source
    unread, reader = source.unread_secrets(), "The function"
    if build.window and source.unread_secrets(whole=False) == build.manifest.tested:
        unread, reader = build.manifest.tested, build.window
    shared = {
        "alpha": settings.alpha,
        **{key: source.metrics()[key] for key in ("cross_checked", "engine")},
    }
    return [
        unless_unread(
            o.model_copy(
                update={
                    "metrics": o.metrics
                    | shared
                    | ({"noise": settings.noise} if o.channel == "power" else {})
                }
            ),
            unread,
            reader,
        )
        for o in outcomes
    ]
