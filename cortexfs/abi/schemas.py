"""Validate a tool's input or a model's answer against a JSON Schema.

The library is slow to import, so each function imports it when it is called.
"""

from typing import Any

from cortexfs.abi import frames
from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.text import one_line


def validator(schema: dict[str, Any], name: str = "the schema") -> Any:
    """Return a validator for `schema`, or raise if the schema itself is invalid."""
    from jsonschema import Draft202012Validator, SchemaError, validators
    from referencing import Registry

    named = isinstance(schema.get("$schema"), str)
    validator_class = validators.validator_for(schema if named else {}, Draft202012Validator)
    try:
        validator_class.check_schema(schema)
    except SchemaError as error:
        cause = f"{name} is no JSON Schema: {error.json_path}: {one_line(error.message)}"
        raise invalid(cause) from None
    # With an empty registry, a `$ref` never fetches a URL.
    return validator_class(schema, registry=Registry())


def schema_error(schema: dict[str, Any], answer: str) -> str:
    """Return why the answer violates the schema, or "". Not every server enforces a schema."""
    from jsonschema.exceptions import best_match
    from referencing.exceptions import Unresolvable

    try:
        error = best_match(validator(schema).iter_errors(frames.parse(answer, "it")))
    except CtxError as failure:
        return failure.cause
    except (Unresolvable, RecursionError):
        return "a $ref leads outside the schema, or round in a circle"
    return f"{error.json_path}: {error.message}" if error else ""
