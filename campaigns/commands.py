"""The command that makes one result again."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import get_args

from leakbench.campaigns.campaign import Campaign
from leakbench.campaigns.checks import BY_DEFAULT
from leakbench.campaigns.job import Job
from leakbench.results import Level, Outcome
from leakbench.settings import BoardSettings, Settings
from leakbench.targets.boards import Board
from leakbench.targets.hardware.verilator import CW305
from leakbench.targets.parameters import settable
from leakbench.targets.sources import SOURCE_ROOT

_FLAGS = {"channels": "channel", "orders": "order"}
_PATHS = "dudect_header", "model", "bitstream"
_WITHOUT_FLAG = BoardSettings.model_fields.keys() - {
    "scope",
    "scope_model",
    "serial_number",
    "bitstream",
}


def options(settings: Mapping[str, object]) -> list[str]:
    """Return settings as options. A value is joined to its flag, lest it be taken for one."""
    words = []
    for key, value in settings.items():
        flag = "--" + _FLAGS.get(key, key).replace("_", "-")
        text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
        words += (
            [flag] if value is True else [f"{flag}={text}"] if text[:1] == "-" else [flag, text]
        )
    return words


def as_argument(path: str | Path) -> str:
    """Return a path from here, in a form that is neither an option nor a built-in name."""
    relative = os.path.relpath(path)
    return f"./{relative}" if relative.startswith("-") or "." not in relative else relative


def command_of(campaign: Campaign, job: Job, outcome: Outcome) -> list[str]:
    manifest, chosen = job.manifest, job.selection
    changed = chosen.model_dump(
        include=Settings.model_fields.keys() - {"store"}, exclude_defaults=True
    )
    if not (isinstance(job.platform, Board) or job.platform is CW305):
        changed = {key: v for key, v in changed.items() if key not in BoardSettings.model_fields}
    parameters = [f"{name}={value}" for name, value in chosen.parameters.items()]
    if changed.keys() & _WITHOUT_FLAG:
        if not campaign.source:
            return []
        given = {"seed": chosen.seed, "scope": chosen.scope, "param": parameters}
        return [
            "leakbench",
            "run",
            campaign.source,
            *options({k: v for k, v in given.items() if v}),
        ]
    if job.check.name in BY_DEFAULT:
        changed = {key: value for key, value in changed.items() if key not in _FLAGS}
    # Early stopping waits for every channel and order, and so needs them all.
    if job.check.name == "tvla" and not changed.get("stop_early"):
        changed |= {"channels": outcome.channel, "orders": outcome.order}
    changed |= {key: os.path.relpath(changed[key]) for key in _PATHS if "/" in changed.get(key, "")}
    known = settable(manifest.parameters, manifest.tables)
    build = {
        "checks": job.check.name,
        "platform": job.platform.name,
        "cc": None if manifest.rtl else job.compiler.name,
        "opt": job.opt if job.opt in get_args(Level) else None,
        "param": [text for text in parameters if text.partition("=")[0] in known],
    }
    built_in = manifest.path.is_relative_to(SOURCE_ROOT.parent)
    target = manifest.path.stem if built_in else as_argument(manifest.path)
    named = {key: value for key, value in build.items() if value}
    return ["leakbench", "check", target, *options(named | changed)]
