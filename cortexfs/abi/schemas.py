"""JSON Schema, for a tool's input and a model's answer. Its library is slow to import."""

from typing import Any

from cortexfs.abi import frames
from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.text import one_line


def validator(schema: dict[str, Any], name: str = "the schema") -> Any:
    from jsonschema import Draft202012Validator, SchemaError, validators
    from referencing import Registry

    named = isinstance(schema.get("$schema"), str)
    dialect = validators.validator_for(schema if named else {}, Draft202012Validator)
    try:
        dialect.check_schema(schema)
    except SchemaError as error:
        cause = f"{name} is no JSON Schema: {error.json_path}: {one_line(error.message)}"
        raise invalid(cause) from None
    # An empty registry, so that a `$ref` never fetches an address.
    return dialect(schema, registry=Registry())


def schema_error(schema: dict[str, Any], answer: str) -> str:
    """Why the answer does not fit; empty if it does. Not every server enforces a schema."""
    from jsonschema.exceptions import best_match
    from referencing.exceptions import Unresolvable

    try:
        error = best_match(validator(schema).iter_errors(frames.parse(answer, "it")))
    except CtxError as failure:
        return failure.cause
    except (Unresolvable, RecursionError):
        return "a $ref leads outside the schema, or round in a circle"
    return f"{error.json_path}: {error.message}" if error else ""
