"""Writes the lines of a drafted manifest."""

import json


def toml_value(value: object) -> str:
    """Return a string, a number, a list or a table as TOML, on one line."""
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{key} = {toml_value(each)}' for key, each in value.items())} }}"
    return json.dumps(value, ensure_ascii=False)


def toml_line(key: str, value: object, comment: str = "") -> str:
    return f"{key} = {toml_value(value)}{f' # {comment}' if comment else ''}\n"
