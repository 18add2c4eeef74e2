"""Reads the JSON Schema that `--schema` names."""

import json
from pathlib import Path
from typing import Any

from opencode_rx.client.functions.shapes import shape_of
from opencode_rx.errors import OptionError


def read_schema(path: Path) -> dict[str, Any]:
    """Returns the schema in a file, or raises `OptionError` with what is wrong in it."""
    import json5  # people write these files by hand, with comments and trailing commas

    content = path.read_bytes()
    try:
        schema = json5.loads(content.decode(json.detect_encoding(content)), allow_duplicate_keys=False)
        if not isinstance(schema, dict):
            raise OptionError("A schema is a JSON object.")
        return shape_of(schema).schema
    except (ValueError, RecursionError) as error:
        raise OptionError(f"Cannot use the schema in {path}. {error}") from error
