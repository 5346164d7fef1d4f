"""Describes an acquisition, and the store from which it can be resumed."""

import re
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import Field

from leakbench.capture.store.group import Store, check_store, existing_store
from leakbench.leakage import LeakageSettings
from leakbench.settings import (
    Channels,
    Order,
    PlatformSettings,
    SamplingSettings,
    SimulationSettings,
)
from leakbench.targets.cache import sha256
from leakbench.targets.inputs import Inputs, describe_case
from leakbench.targets.platforms.scope_settings import BoardSettings
from leakbench.targets.toolchain.build import Build
from leakbench.tomlfile import Choices

# Raise this with any change to the traces that a binary gives, so that no store mixes two models:
# in simulator/native/model.hpp or capture/rtl/toggles.py.
MODEL_VERSION = 1
# Raise this instead if only the traces of the virtual bench change.
_BENCH_VERSION = 2

_SCOPE_KEYS = {"scope", "gain", "clock", "samples_per_cycle", "offset", "samples"}
_SCOPE_KEYS |= {"batch", "segments", "stream", "settle"}

P = TypeVar("P", bound=PlatformSettings, covariant=True)


class CaptureSettings(SamplingSettings):
    """The settings of a check that decide which traces are taken and kept."""

    channels: Channels
    orders: Choices[Order] = Field(default=[1])
    store: bool = False


@dataclass(frozen=True)
class StoreLocation:
    """The path of a store, and what must stay the same for more traces to be added to it."""

    path: Path
    identity: dict[str, Any]


@dataclass(frozen=True)
class Acquisition(Generic[P]):
    """The traces to take for one fixed value of one build."""

    build: Build
    inputs: Inputs
    settings: CaptureSettings
    platform_settings: P
    cores: int = 1
    stem: Path = Path()  # of the names of its files

    @property
    def simulated(self) -> bool:
        return self.build.platform.simulated or self.platform_settings.is_virtual

    def location(self, identity: Mapping[str, Any]) -> StoreLocation:
        """Return where its store is. `identity` is what the source adds to binary and inputs."""
        shared = {
            "binary": self.build.contents_hash[:16],
            "arguments": sha256(self.inputs.plan[1:].tobytes())[:16],
            "seed": self.settings.seed,
        }
        return StoreLocation(Path(f"{self.stem}.zarr"), shared | dict(identity))

    def provenance(self, bits: int, **more: Any) -> dict[str, Any]:
        """Return what a new store records about its origin."""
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
            "simulated": self.simulated,
            "fixed": describe_case(build.manifest, self.inputs.case),
            "bits": bits,
            "fields": fields,
            **more,
        }


def simulation_store(acquisition: Acquisition[SimulationSettings]) -> StoreLocation:
    build = acquisition.build
    own = {
        "noise": acquisition.platform_settings.noise,
        "channels": sorted(acquisition.settings.channels),
        "window": build.window and f"call {build.manifest.window_call} of {build.window}",
        "model": MODEL_VERSION,
    }
    return acquisition.location(own | build.other_input_hashes)


def scope_store(acquisition: Acquisition[BoardSettings]) -> StoreLocation:
    scope = acquisition.platform_settings
    own = scope.model_dump(include=_SCOPE_KEYS)
    if scope.oscilloscope:
        own |= scope.model_dump(include={"oscilloscope", "oscilloscope_options"})
    if scope.is_virtual:
        own |= {"noise": scope.noise, "model": MODEL_VERSION, "bench": _BENCH_VERSION}
        own |= scope.leakage_identity if isinstance(scope, LeakageSettings) else {}
    return acquisition.location(own | acquisition.build.other_input_hashes)


def traces_left(location: StoreLocation | None, wanted: int) -> tuple[int, Store | None]:
    """Return the traces that are still to take, and the store if it has been begun."""
    if not location:
        return wanted, None
    check_store(location.path, location.identity)
    store = existing_store(location.path)
    return max(wanted - int(store.counted.sum()), 0) if store else wanted, store


def file_name(build: Build) -> str:
    """Return a name for a build's files, which no other build of a run has."""
    whole = "-".join(build.record.build_key)
    plain = re.sub(r"[^A-Za-z0-9_-]+", "_", whole)[:100].lstrip("-")
    return plain if plain == whole else f"{plain}-{sha256(whole.encode())[:8]}"
