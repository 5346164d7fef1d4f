"""Writes the command that makes one result again."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from leakbench.campaigns.plan.campaign import Campaign
from leakbench.campaigns.plan.job import Job, Selection
from leakbench.campaigns.registry import CHECKS, keys_outside
from leakbench.leakage import LEAKAGE_NAMES
from leakbench.repository import PATH_OPTIONS, as_argument
from leakbench.results import Level, Outcome
from leakbench.targets.manifests.catalogue import is_built_in
from leakbench.targets.manifests.parameters import settable

# The settings for which `leakbench check` has an option, in the order of a command.
_OPTIONS = (
    *("by", "observe", "windows", "model", "secret", "guesses", "noises"),
    *("scope", "scope_model", "serial_number", "samples", "bitstream"),
    *("seed", "alpha", "channels", "orders", "traces", "noise"),
    *("measurements", "seconds", "dudect_header", "stop_early", "assume", "engine"),
    *("require_proof", "solver_seconds"),
    *("leakage", "elements_off", "pair_window"),
)
_FLAGS = {"channels": "channel", "orders": "order"}


def in_option_order(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings in a fixed order, with those that `check` has no option for last."""
    return {key: settings[key] for key in _OPTIONS if key in settings} | dict(settings)


def options(settings: Mapping[str, object]) -> list[str]:
    """Return settings as options. A value is joined to its flag, if it could be taken for one."""
    words = []
    for key, value in settings.items():
        flag = "--" + _FLAGS.get(key, key).replace("_", "-")
        text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
        named = (key == "model" and ":" not in text) or (key == "leakage" and text in LEAKAGE_NAMES)
        if flag in PATH_OPTIONS and not named:
            text = as_argument(text)
        words += (
            [flag] if value is True else [f"{flag}={text}"] if text[:1] == "-" else [flag, text]
        )
    return words


def command_of(campaign: Campaign, job: Job, outcome: Outcome) -> list[str]:
    """Return a command of `check` if its options can say it all, or else one that runs the file."""
    manifest, chosen = job.manifest, job.selection
    groups = {job.platform.settings_type.group, *(check.settings_type.group for check in CHECKS)}
    unrepeated = {*Selection.model_fields, "store", *keys_outside(groups)} - {"seed"}
    changed = chosen.model_dump(exclude=unrepeated, exclude_defaults=True)
    if "leakage" in changed and "noise" in chosen.model_fields_set:  # a model has its own default
        changed["noise"] = chosen.setting("noise")
    changed = in_option_order(changed)
    parameters = [f"{name}={value}" for name, value in chosen.parameters.items()]
    if changed.keys() - _OPTIONS:
        if not campaign.source:
            return []
        given = {"seed": chosen.seed, "scope": chosen.setting("scope"), "param": parameters}
        given["require_proof"] = chosen.setting("require_proof")
        return [
            "leakbench",
            "run",
            as_argument(campaign.source) if isinstance(campaign.source, Path) else campaign.source,
            *options({k: v for k, v in given.items() if v}),
        ]
    used = {"seed", *job.check.settings_type.model_fields, *job.platform.settings_type.model_fields}
    changed = {key: value for key, value in changed.items() if key in used}
    changed |= job.check.narrowed(job.settings, outcome)
    known = settable(manifest.parameters, manifest.tables)
    build = {
        "checks": job.check.name,
        "platform": job.platform.name,
        "cc": None if manifest.own_platform else job.compiler.name,
        "opt": job.opt if job.opt in get_args(Level) else None,
        "param": [text for text in parameters if text.partition("=")[0] in known],
    }
    target = manifest.path.stem if is_built_in(manifest) else as_argument(manifest.path)
    named = {key: value for key, value in build.items() if value}
    return ["leakbench", "check", target, *options(named | changed)]
