"""Holding a model's JSON to a client's JSON Schema."""

import json
import re
from typing import NoReturn

lazy from jsonschema import Draft202012Validator, validators
lazy from referencing import Registry

from fusion_pipe.util.files import Json

_CODE_BLOCK = re.compile(r"^[ \t]*(`{3,})\w*(.*?)\1[ \t]*$", re.M | re.S)


def unfenced(text: str) -> str:
    """The content of the text's one code block. With none, or with several to choose from, the text itself."""
    blocks = _CODE_BLOCK.findall(text)
    return str(blocks[0][1] if len(blocks) == 1 else text).strip()


def misfit(text: str, schema: Json) -> str | None:
    """Why the text is not JSON that fits the schema."""
    try:
        value = json.loads(text, parse_constant=_refuse_constant)
    except (ValueError, RecursionError) as error:
        return f"it is not JSON ({error})"
    try:
        # An empty registry, so that a $ref fetches nothing.
        validators.validator_for(schema, Draft202012Validator)(schema, registry=Registry()).validate(value)
    except Exception as error:  # the schema is the client's, and may fail in any way
        return f"{getattr(error, 'message', error)}, at {getattr(error, 'json_path', '$')}"
    return None


def flaw(schema: Json) -> str | None:
    """Why this is no JSON Schema."""
    try:
        validators.validator_for(schema, Draft202012Validator).check_schema(schema)
    except Exception as error:  # as above
        return str(getattr(error, "message", error))
    return None


def _refuse_constant(name: str) -> NoReturn:
    """Python reads NaN and Infinity, and other languages do not."""
    raise ValueError(f"JSON has no {name}")
