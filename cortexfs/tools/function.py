"""A Python function as a tool: its schema, the check of its arguments, and its result as text."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from types import ModuleType
from typing import Any, Generic, ParamSpec, TypeVar, get_type_hints, overload

import pydantic
import pydantic_core
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.names import check_name

P = ParamSpec("P")
R = TypeVar("R")


class ToolError(Exception):
    """Raise this to fail a call. The model or the user gets only the message."""


class _LeanSchema(GenerateJsonSchema):
    """Generates a schema without titles and empty defaults, which cost tokens in each request."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        result = super().default_schema(schema)
        if "default" in result and result["default"] in (None, "", False):
            del result["default"]
            others = [kind for kind in result.get("anyOf", ()) if kind != {"type": "null"}]
            if len(others) == 1:
                del result["anyOf"]
                result |= others[0]
        return result


class Tool(Generic[P, R]):
    """What `@tool` makes of a function. It can still be called as that function."""

    def __init__(
        self, function: Callable[P, R], name: str, cap: Iterable[str], described: Mapping[str, str]
    ) -> None:
        self.function = function
        self.name = check_name(name, "tool")
        self.cap = tuple(cap)
        self._described = described
        paragraphs = (inspect.getdoc(function) or "").split("\n\n")
        self.description = "\n\n".join(paragraph.replace("\n", " ") for paragraph in paragraphs)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        """The parameters that the model fills in. A positional-only one takes a `ToolContext`."""
        parameters = inspect.signature(self.function).parameters.values()
        return [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]

    @cached_property
    def _model(self) -> type[pydantic.BaseModel]:
        hints = get_type_hints(self.function, include_extras=True)
        # Fields go by alias, since a parameter may be called `schema`, `json` or `copy`.
        fields: dict[str, Any] = {
            f"field_{p.name}": (hints.get(p.name, Any), ... if p.default is p.empty else p.default)
            for p in self._parameters
        }
        config = pydantic.ConfigDict(
            extra="forbid",
            coerce_numbers_to_str=True,
            alias_generator=lambda field: field.removeprefix("field_"),
        )
        return pydantic.create_model("Input", __config__=config, **fields)

    @property
    def schema(self) -> dict[str, Any]:
        schema = self._model.model_json_schema(schema_generator=_LeanSchema)
        for name, description in self._described.items():
            if name not in schema.get("properties", {}):
                raise invalid(f"{self.name} describes {name}, which is not one of its parameters")
            schema["properties"][name]["description"] = description
        omitted = ("title", "additionalProperties")
        return {"type": "object"} | {key: schema[key] for key in schema if key not in omitted}

    def arguments(self, given: dict[str, Any]) -> dict[str, Any]:
        """Return the checked keyword arguments. A null, as models write it, counts as left out."""
        optional = {p.name for p in self._parameters if p.default is not p.empty}
        given = {k: v for k, v in given.items() if v is not None or k not in optional}
        try:
            checked = self._model.model_validate(given)
        except pydantic.ValidationError as error:
            problems = "; ".join(
                f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}"
                for problem in error.errors()[:5]
            )
            fields = ", ".join(p.name for p in self._parameters) or "nothing"
            raise invalid(f"bad input for {self.name}: {problems}", f"it takes: {fields}") from None
        return {p.name: getattr(checked, f"field_{p.name}") for p in self._parameters}


@overload
def tool(function: Callable[P, R], /) -> Tool[P, R]: ...
@overload
def tool(
    *,
    name: str = "",
    direct: bool = False,
    readonly: bool = False,
    parameters: Mapping[str, str] | None = None,
) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str = "",
    direct: bool = False,
    readonly: bool = False,
    parameters: Mapping[str, str] | None = None,
) -> Any:
    """Make a function a tool. Its docstring and type hints give the description and schema.

    `direct` lets the user run it outside an agent. `readonly` says that it changes nothing.
    `parameters` has a description for each parameter, by its name.
    """
    cap = [word for word, on in (("direct", direct), ("readonly", readonly)) if on]

    def make(function: Callable[..., Any]) -> Tool[..., Any]:
        return Tool(function, name or function.__name__, cap, parameters or {})

    return make(function) if function else make


def tools_in(module: ModuleType) -> dict[str, Tool[..., Any]]:
    return {value.name: value for value in vars(module).values() if isinstance(value, Tool)}


def as_text(value: Any) -> str:
    if isinstance(value, str | None):
        return value or ""
    return pydantic_core.to_json(value, fallback=str).decode()


def as_error(error: Exception) -> CtxError:
    """Turn a tool's exception into a failed call. It never counts as a bug in CortexFS."""
    if isinstance(error, CtxError):
        return error
    if isinstance(error, OSError) and error.strerror:
        where = f"{error.filename}: " if error.filename else ""
        return CtxError("EIO", f"{where}{error.strerror}")
    if isinstance(error, ToolError):
        return CtxError("EIO", str(error))
    return CtxError("EIO", f"{type(error).__name__}: {error}".removesuffix(": "))
