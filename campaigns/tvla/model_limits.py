"""Names the leakage model behind an outcome, and says what that model leaves out."""

from pathlib import Path

from leakbench.leakage import LeakageSettings
from leakbench.results import Outcome
from leakbench.settings import PlatformSettings
from leakbench.targets.toolchain.build import Platform


def with_model(outcome: Outcome, platform: Platform, settings: PlatformSettings) -> Outcome:
    """Add the model of a core's simulated traces to an outcome, unless it is the default one."""
    simulated = platform.simulated or settings.is_virtual
    if not (simulated and isinstance(settings, LeakageSettings) and settings.weights):
        return outcome
    assumed = settings.weights.assumptions if outcome.channel in ("data", "power") else []
    named = outcome.with_metrics({"leakage": Path(settings.leakage).name})
    return named.model_copy(update={"assumptions": [*outcome.assumptions, *assumed]})
