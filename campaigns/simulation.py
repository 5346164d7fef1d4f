"""`simulate` gives a target's simulated traces as arrays, for the user's own analysis."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, cast, get_args

import numpy as np

from leakbench.campaigns.machine import cores_for
from leakbench.campaigns.plan.campaign import make_campaign
from leakbench.campaigns.plan.job import Job
from leakbench.campaigns.studies.arguments import with_fresh_public_buffers
from leakbench.capture.arrays import SimulatedTraces, collect
from leakbench.capture.checkpoint import CaptureSettings
from leakbench.capture.factories import factory_of
from leakbench.capture.simulated import SimulationFactory
from leakbench.errors import InputError
from leakbench.targets.inputs import HELD, Inputs, Numbers
from leakbench.targets.platforms import PLATFORMS
from leakbench.targets.toolchain.build import Builder, Capability
from leakbench.tomlfile import suggest

Secrets = Literal["fixed-vs-random", "fixed", "random"]
_PREFERRED_PLATFORM = "cortex-m4"
# The campaign keys that bear on simulated traces, beside those that a platform owns.
_KEYS = "platforms", "compilers", "opts", "parameters", "seed", "channels"


def simulate(
    target: str | Path,
    traces: int,
    *,
    secrets: Secrets = "fixed-vs-random",
    jobs: int | None = None,
    **settings: Any,
) -> SimulatedTraces:
    """Return simulated traces of one build of a target. `settings` are keys of a campaign file."""
    if secrets not in get_args(Secrets):
        raise InputError(
            f"`secrets` cannot be {secrets!r}: {suggest(str(secrets), get_args(Secrets))}"
        )
    cores, job = cores_for(jobs), _planned(target, traces, settings)
    build = Builder().build(job.manifest, job.platform, job.compiler, job.opt)
    factory_type = cast(type[SimulationFactory[Any]], factory_of(job.platform))
    wanted = cast(CaptureSettings, job.settings)
    factory = factory_type(build, wanted, job.platform_settings, Path(), cores)
    acquisition = factory.acquisitions[0]
    inputs = acquisition.inputs
    if secrets != "fixed-vs-random":
        manifest = with_fresh_public_buffers(build.manifest)
        inputs = Inputs(manifest, inputs.pointer_size, inputs.seed, inputs.case)
    reference_calls: dict[Secrets, Callable[[Numbers], Numbers]] = {
        "fixed-vs-random": inputs.reference_calls,
        "fixed": lambda calls: np.full(len(calls), HELD),
        "random": lambda calls: calls,
    }
    return collect(factory.source(replace(acquisition, inputs=inputs)), reference_calls[secrets])


def _simulating_platforms() -> list[str]:
    """Return the platforms whose traces need no instrument, with the preferred one first."""
    tracing = (each for each in PLATFORMS.values() if Capability.TRACES in each.offers)
    names = [each.name for each in tracing if issubclass(factory_of(each), SimulationFactory)]
    return sorted(names, key=lambda name: name != _PREFERRED_PLATFORM)


def _planned(target: str | Path, traces: int, settings: Mapping[str, Any]) -> Job:
    """Plan the tvla job whose traces are wanted, or refuse settings that do not name just one."""
    platforms = _simulating_platforms()
    own = (key for name in platforms for key in PLATFORMS[name].settings_type.model_fields)
    known = [*dict.fromkeys([*_KEYS, *own])]
    if unknown := [key for key in settings if key not in known]:
        raise InputError(f"simulate has no setting `{unknown[0]}`: {suggest(unknown[0], known)}")
    named = settings.get("platforms", [])
    for name in map(str, named if isinstance(named, list | tuple) else [named]):
        if name in PLATFORMS and name not in platforms:
            raise InputError(f"{name} has no simulated traces: use one of {', '.join(platforms)}")
    defaults = {"platforms": platforms, "channels": "power", "checks": "tvla", "traces": traces}
    campaign = make_campaign([target], **(defaults | dict(settings)))
    (selection,) = campaign.selections
    for key in ("platforms", "compilers", "opts", "channels"):
        if key in settings and len(selection.setting(key)) > 1:
            raise InputError(f"simulate takes one value of `{key}`: call it once for each")
    if len(names := {job.manifest.name for job in campaign.jobs}) > 1:
        raise InputError(f"{target} names {len(names)} targets, and simulate takes one")
    return campaign.jobs[0]
