"""Writes calls whose values are bound as parameters, so that none of a user's text is ever parsed."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any


def _plain(value: Any) -> Any:
    """NumPy's arrays and numbers as Python's own."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"expected text, a number, a list, a dict or a NumPy array, and got {type(value).__name__}")
    return value.tolist()


def as_text(value: object) -> str:
    """An option's value, as the connector reads it."""
    return value if isinstance(value, str) else json.dumps(value, default=_plain)


def as_options(options: Mapping[str, object]) -> dict[str, str] | None:
    return {name: as_text(value) for name, value in options.items() if value is not None} or None


def quoted(identifier: str) -> str:
    return "`{}`".format(identifier.replace("`", "``"))


def call(function: str, table: str, arguments: Mapping[str, object]) -> tuple[str, dict[str, Any]]:
    """The call's text and its parameters. An argument that is `None` is left out."""
    bound: dict[str, Any] = {}

    def marker(value: object) -> str:
        if isinstance(value, dict):
            return f"map({', '.join(marker(part) for entry in value.items() for part in entry)})"
        if isinstance(value, list):
            return f"array({', '.join(map(marker, value))})"
        name = f"p{len(bound)}"
        bound[name] = value if isinstance(value, str | int | float | datetime) else _plain(value)
        return f":{name}"

    named = (f"{name} => {marker(value)}" for name, value in arguments.items() if value is not None)
    return f"{function}({', '.join([marker(table), *named])})", bound
