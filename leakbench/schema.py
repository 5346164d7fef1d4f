"""Generates the JSON Schema of results.json from its types. `make gen` runs this module."""

import json
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from leakbench.metrics import METRICS_OF_CHECK, Metrics
from leakbench.results import Run

SCHEMA_FILE = Path(__file__).with_name("results.schema.json")


def results_schema() -> dict[str, Any]:
    """Return the schema, in which a result's `check` decides which `metrics` it may have."""
    schema = Run.model_json_schema()
    definitions, by_check = schema["$defs"], []
    del definitions[Metrics.__name__]
    for check, metrics in METRICS_OF_CHECK.items():
        name = metrics.__name__
        definitions[name] = TypeAdapter(metrics).json_schema() | {"additionalProperties": False}
        by_check.append(
            {
                "if": {"properties": {"check": {"const": check}}},
                "then": {"properties": {"metrics": {"$ref": f"#/$defs/{name}"}}},
            }
        )
    definitions["Result"]["properties"]["metrics"] = {"type": "object", "default": {}}
    definitions["Result"]["allOf"] = by_check
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


if __name__ == "__main__":
    text = json.dumps(results_schema(), indent=1, ensure_ascii=False)
    SCHEMA_FILE.write_text(text + "\n", encoding="utf-8")
