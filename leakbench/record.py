"""Defines the base class of everything that results.json stores."""

import json

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """Holds read-only fields, and only values that strict JSON can represent."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    def as_json(self) -> str:
        """Return one line of JSON. pydantic's own writer refuses a path that is not UTF-8."""
        return json.dumps(
            self.model_dump(), ensure_ascii=False, allow_nan=False, separators=(",", ":")
        )
