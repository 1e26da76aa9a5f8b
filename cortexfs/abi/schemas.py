"""Validate a tool's input or a model's answer against a JSON Schema.

The library is slow to import, so each function imports it when it is called.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

from cortexfs.abi import frames
from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.text import one_line


@lru_cache(256)
def _matcher(pattern: str) -> Callable[[str], object]:
    """Compile a pattern. JSON Schema's are JavaScript's, but Python programs write their own."""
    from regress import Regex, RegressError

    for flags in ("u", ""):
        with suppress(RegressError, UnicodeError):
            # Without `u`, JavaScript reads Python's \\A and \\Z as plain letters.
            if flags or not re.search(r"\\[AZ]", pattern):
                find = Regex(pattern, flags).find
                return lambda text: find(text.encode(errors="replace").decode())
    return re.compile(pattern).search


@cache
def _with_ecma_patterns(base: Any) -> Any:
    from jsonschema import ValidationError, validators

    def pattern(check: Any, wanted: str, value: Any, schema: Any) -> Iterator[Any]:
        if isinstance(value, str) and not _matcher(wanted)(value):
            yield ValidationError(f"{value!r} does not match {wanted!r}")

    def pattern_properties(check: Any, patterns: Any, value: Any, schema: Any) -> Iterator[Any]:
        if isinstance(value, dict):
            for key, item in value.items():
                for wanted, inner in patterns.items():
                    if _matcher(wanted)(key):
                        yield from check.descend(item, inner, path=key, schema_path=wanted)

    def additional_properties(check: Any, inner: Any, value: Any, schema: Any) -> Any:
        patterns = schema.get("patternProperties", ())
        keys = value if isinstance(value, dict) else ()
        matched = {key: True for key in keys if any(_matcher(p)(key) for p in patterns)}
        known = {"properties": schema.get("properties", {}) | matched}
        return base.VALIDATORS["additionalProperties"](check, inner, value, known)

    keywords = {"pattern": pattern, "patternProperties": pattern_properties}
    extend: Any = validators.extend
    return extend(base, keywords | {"additionalProperties": additional_properties})


def validator(schema: dict[str, Any], name: str = "the schema") -> Any:
    """Return a validator for `schema`, or raise if the schema itself is invalid."""
    from jsonschema import Draft202012Validator, FormatChecker, SchemaError, validators
    from referencing import Registry

    named = isinstance(schema.get("$schema"), str)
    try:
        base: Any = validators.validator_for(schema if named else {}, Draft202012Validator)
    except ValueError:
        raise invalid(f"the $schema of {name} is not a URL", "correct or remove it") from None
    formats = FormatChecker(())
    formats.checks("regex", (re.error, OverflowError))(
        lambda text: not isinstance(text, str) or bool(_matcher(text))
    )
    try:
        base.check_schema(schema, format_checker=formats)
    except SchemaError as error:
        cause = f"{name} is no JSON Schema: {error.json_path}: {one_line(error.message)}"
        raise invalid(cause) from None
    # At a `$ref` to a schema that names its draft, the library would return to its own class.
    schema = {key: value for key, value in schema.items() if key != "$schema"}
    # With an empty registry, a `$ref` never fetches a URL.
    return _with_ecma_patterns(base)(schema, registry=Registry())


def violations(check: Any, value: Any, name: str = "the schema") -> list[Any]:
    """Return a validator's errors for a value. Raise if the fault is the schema's."""
    try:
        return list(check.iter_errors(value))
    except Exception:
        # A reference is followed only now, and the library takes what it finds for a schema.
        cause = f"in {name}, a $ref leads to no schema or round in a circle, or a URL is malformed"
        raise invalid(cause, "point each $ref at a part of it, such as #/$defs/NAME") from None


def schema_error(schema: dict[str, Any], answer: str) -> str:
    """Return why the answer violates the schema, or "". Not every server enforces a schema."""
    from jsonschema.exceptions import best_match

    try:
        error = best_match(violations(validator(schema), frames.parse(answer, "it")))
    except CtxError as failure:
        return failure.cause
    return f"{error.json_path}: {error.message}" if error else ""
