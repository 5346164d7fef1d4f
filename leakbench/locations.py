"""Defines the location in the user's source code by which results name a line."""

from leakbench.record import Record


class Location(Record):
    """Names a place in the code. `file` is relative to the manifest; `source` is the line."""

    function: str | None = None
    file: str | None = None
    line: int | None = None
    source: str | None = None

    def __str__(self) -> str:
        function = self.function or "an unknown function"
        line = f":{self.line}" if self.line else ""
        return f"{function} ({self.file}{line})" if self.file else function
