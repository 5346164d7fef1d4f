"""Reads and writes a transcript, which is the record of a bench's USB transfers.

The file is gzipped JSON, with a `Header` on its first line and an `Event` on each further one.
"""

import gzip
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from leakbench.errors import InputError

MOST_BYTES = 256 << 20  # once it is expanded
Hex = Annotated[str, Field(pattern=r"^([0-9a-f]{2})*$")]


class Header(BaseModel):
    """Says what `doctor` was asked to test, and with which versions."""

    format: Literal[1] = 1
    platform: str
    target: str | None = None  # a built-in target's name, or the file name of a user's manifest
    simulated: bool
    settings: dict[str, str | int] = {}
    versions: dict[str, str] = {}


class Event(BaseModel):
    """Holds one transfer, or one of the other things that a replay must know."""

    model_config = ConfigDict(extra="forbid")

    kind: Literal["device", "write", "read", "bulk", "flash", "firmware", "outcome"]
    at: float = 0  # the seconds from the start to its end
    device: int = 0  # the product's number
    request: int = 0
    value: int = 0
    size: int = 0
    data: Hex = ""  # what was written or read
    text: list[str] = []  # a device's product and serial number, or the lines of the outcome
    error: str | None = None


class Transcript:
    """Holds a file that has been read."""

    def __init__(self, path: Path) -> None:
        try:
            with gzip.open(path) as file:
                text = file.read(MOST_BYTES + 1)
            if len(text) > MOST_BYTES:
                raise InputError(f"{path} expands past the limit of {MOST_BYTES >> 20} MiB")
            first, *rest = text.splitlines() or [b""]
            self.header = Header.model_validate_json(first)
            self.events = [Event.model_validate_json(line) for line in rest]
        except ValidationError as error:
            problem = error.errors()[0]
            cause = ": ".join([*map(str, problem["loc"]), problem["msg"]])
            raise InputError(f"{path} is no transcript of format 1 ({cause})") from None
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"{path} cannot be read as a transcript ({error})") from None

    def of_kind(self, kind: str) -> list[Event]:
        return [event for event in self.events if event.kind == kind]


@contextmanager
def new_transcript(path: Path, header: Header) -> Iterator[Callable[[Event], None]]:
    """Begin a file, which must not exist, and yield the function that adds an event to it."""
    try:
        file: IO[str] = gzip.open(path, "xt", encoding="utf-8")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    with file:
        print(header.model_dump_json(), file=file)
        yield lambda event: print(event.model_dump_json(exclude_defaults=True), file=file)
