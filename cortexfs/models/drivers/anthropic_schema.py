"""Reduce a JSON Schema to the part that Anthropic's structured output accepts.

The other keywords move into the description, where the model can read them. The gateway checks the
answer against the whole schema.
"""

from typing import Any

from cortexfs.abi import frames
from cortexfs.models.drivers.base import Json

_FORMATS = (
    "date-time",
    "time",
    "date",
    "duration",
    "email",
    "hostname",
    "uri",
    "ipv4",
    "ipv6",
    "uuid",
)
_ANNOTATIONS = ("$schema", "$id", "$comment")


class InexpressibleSchema(Exception):
    """The schema allows values that no accepted schema does, such as an object with any keys."""


def _is_literal(key: str, value: Any) -> bool:
    values = [value] if key == "const" else value if key == "enum" else []
    return bool(values) and not any(isinstance(item, dict | list) for item in values)


def _of_type(rest: Json, types: list[Any]) -> Json:
    """Take the keywords that belong to these types out of `rest`."""
    kept: Json = {}
    if "object" in types:
        extra = rest.pop("additionalProperties", None)
        is_open = extra is not False and not rest.get("properties")
        if is_open or isinstance(extra, dict) or "patternProperties" in rest:
            raise InexpressibleSchema
        kept["properties"] = {k: reduce(inner) for k, inner in rest.pop("properties", {}).items()}
        kept["additionalProperties"] = False
        if "required" in rest:
            kept["required"] = rest.pop("required")
    if "string" in types and rest.get("format") in _FORMATS:
        kept["format"] = rest.pop("format")
    if "array" in types:
        kept["items"] = reduce(rest.pop("items", None))
        if rest.get("minItems") in (0, 1):
            kept["minItems"] = rest.pop("minItems")
    return kept


def reduce(schema: Any) -> Json:
    if not isinstance(schema, dict):
        raise InexpressibleSchema
    rest = {key: value for key, value in schema.items() if key not in _ANNOTATIONS}
    kept: Json = {key: rest.pop(key) for key in ("description", "title") if key in rest}
    for key in rest.keys() & {"$defs", "definitions"}:
        kept[key] = {name: reduce(inner) for name, inner in rest.pop(key).items()}
    types = rest.pop("type", "object" if "properties" in rest else None)
    literals = [key for key in rest if _is_literal(key, rest[key])]
    choice = next((key for key in ("anyOf", "oneOf", "allOf") if key in rest), "")
    if "$ref" in rest:
        kept["$ref"] = rest.pop("$ref")
    elif literals:
        kept |= {key: rest.pop(key) for key in literals}
    elif choice and "properties" not in rest:
        kept["anyOf" if choice == "oneOf" else choice] = list(map(reduce, rest.pop(choice)))
    elif types:
        kept |= {"type": types} | _of_type(rest, types if isinstance(types, list) else [types])
    else:
        raise InexpressibleSchema
    if rest:
        kept["description"] = f"{kept.get('description', '')}\n\n{frames.dumps(rest)}".lstrip()
    return kept
