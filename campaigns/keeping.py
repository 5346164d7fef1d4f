"""Where a check keeps its traces, and what must stay the same for more to be added to them."""

import re
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from leakbench.campaigns.capture import Capture
from leakbench.campaigns.reference import Reference
from leakbench.campaigns.sources import TraceSource
from leakbench.results import Channel, Outcome
from leakbench.settings import Advance, Settings
from leakbench.targets.build import Build
from leakbench.targets.cache import sha256
from leakbench.targets.inputs import Inputs, cases_of, describe_case

# Raise this with any change to the traces that a binary gives, so that no store mixes two models:
# in targets/native/model.hpp, campaigns/hardware/toggles.py or campaigns/virtual/.
MODEL_VERSION = 1

_ON_A_BOARD = {"scope", "gain", "clock", "samples_per_cycle", "offset", "samples"}
_ON_A_BOARD |= {"batch", "segments", "stream"}


@dataclass(frozen=True)
class Work:
    """What a check is given beside its build and settings."""

    cores: int
    advance: Advance
    directory: Path  # of the run
    publish: Callable[[list[Outcome]], None]  # stands in results.json until the check has ended
    capture: Callable[[TraceSource, Reference, Sequence[Channel], int], Capture] = Capture


def file_name(build: Build) -> str:
    """Return a name for a build's files, which no other build of a run has."""
    whole = "-".join(build.record.build_key)
    plain = re.sub(r"[^A-Za-z0-9_-]+", "_", whole)[:100].lstrip("-")
    return plain if plain == whole else f"{plain}-{sha256(whole.encode())[:8]}"


@dataclass(frozen=True)
class Shelf:
    """The store of one fixed value of one build."""

    build: Build
    settings: Settings
    inputs: Inputs
    stem: Path

    @property
    def path(self) -> Path:
        return Path(f"{self.stem}.zarr")

    @property
    def identity(self) -> dict[str, Any]:
        build, settings = self.build, self.settings
        # Not the file's own hash, which changes with the folder of its sources.
        memory = b"".join(s.start.to_bytes(8) + s.contents for s in build.program.sections)
        shared = {
            "binary": sha256(memory)[:16],
            "arguments": sha256(self.inputs.plan[1:].tobytes())[:16],
            "seed": settings.seed,
        }
        if build.platform.simulated:
            window = build.window and f"call {build.manifest.window_call} of {build.window}"
            own = {"noise": settings.noise, "channels": sorted(settings.channels), "window": window}
            return shared | own | {"model": MODEL_VERSION} | build.beside_program
        virtual = {"noise": settings.noise, "model": MODEL_VERSION}
        own = settings.model_dump(include=_ON_A_BOARD)
        return shared | own | (virtual if settings.scope == "virtual" else {})

    def provenance(self, bits: int, **more: Any) -> dict[str, Any]:
        build, frame = self.build, self.inputs.dtype
        fields = [
            {
                "name": name,
                "dtype": frame[name].base.str,
                "offset": self.inputs.offset(name),
                "count": frame[name].itemsize // frame[name].base.itemsize,
            }
            for name in frame.names or ()
        ]
        return {
            **build.record.model_dump(),
            "id": uuid.uuid4().hex,
            "started": datetime.now(UTC).isoformat(timespec="seconds"),
            "leakbench": version("leakbench"),
            "simulated": build.platform.simulated or self.settings.scope == "virtual",
            "fixed": describe_case(build.manifest, self.inputs.case),
            "bits": bits,
            "fields": fields,
            **more,
        }


def shelves(build: Build, settings: Settings, directory: Path) -> list[Shelf]:
    """Return one for each fixed value."""
    return [
        Shelf(
            build,
            settings,
            Inputs(build.manifest, build.platform.pointer_size, settings.seed, case),
            directory / "traces" / (file_name(build) + f".{number}" * (number > 1)),
        )
        for number, case in enumerate(cases_of(build.manifest), start=1)
    ]
