"""Defines the interface through which a check opens the trace sources of a build."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from pathlib import Path
from typing import ClassVar, Generic, TypeVar

from leakbench.capture.checkpoint import Acquisition, CaptureSettings, StoreLocation, file_name
from leakbench.capture.source import TraceSource
from leakbench.estimates import Estimate
from leakbench.settings import PlatformSettings
from leakbench.targets.inputs import Inputs, cases_of
from leakbench.targets.toolchain.build import Build, Platform

P = TypeVar("P", bound=PlatformSettings)


class SourceFactory(ABC, Generic[P]):
    """Opens a build's source for each fixed value. A platform names its kind in `trace_source`."""

    always_stores: ClassVar[bool] = False

    def __init__(
        self,
        build: Build,
        settings: CaptureSettings,
        platform_settings: P,
        directory: Path,
        cores: int,
    ) -> None:
        self.build, self.directory = build, directory
        self.acquisitions = [
            Acquisition(
                build,
                Inputs(build.manifest, build.platform.pointer_size, settings.seed, case),
                settings,
                platform_settings,
                cores,
                directory / "traces" / (file_name(build) + (f".{number}" if number > 1 else "")),
            )
            for number, case in enumerate(cases_of(build.manifest), start=1)
        ]

    @classmethod
    def refuse_impossible(cls, platform: Platform, settings: P) -> None:
        """Raise an InputError for settings that are known not to work, before anything is built."""

    @abstractmethod
    def open(self, acquisition: Acquisition[P]) -> AbstractContextManager[TraceSource]: ...

    @abstractmethod
    def store_of(self, acquisition: Acquisition[P]) -> StoreLocation | None:
        """Return where the traces are kept, if they are."""

    @abstractmethod
    def estimate(self, acquisition: Acquisition[P]) -> Estimate: ...

    def close(self) -> None:
        """Release what its sources have shared."""
