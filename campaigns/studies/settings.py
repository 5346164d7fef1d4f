"""Defines the settings that the studies share. docs/studies.md gives each one's meaning."""

from typing import Annotated

from leakbench.settings import Channels, SamplingSettings
from leakbench.subjects import Secret, accepted_by, check_observed
from leakbench.tomlfile import Choices, Name


class StudySettings(SamplingSettings):
    """Holds the settings that every study has."""

    group = "studies"

    channels: Channels
    observe: Choices[Annotated[Name, accepted_by(check_observed)]] | None = None


class GroupingSettings(StudySettings):
    """Holds the settings of a study that groups the calls by a value."""

    by: Choices[Annotated[Name, accepted_by(Secret.of)]] | None = None
