"""A saved prompt: a model whose `base` file names another, and whose files shape the request.

The window, price, daily limits and usage are those of the base. Only the prompt's own `fallback` is
used.
"""

from msgspec.structs import replace

from cortexfs.abi.controls import ModelFile
from cortexfs.abi.errors import CtxError
from cortexfs.abi.messages import Request
from cortexfs.client.model_catalog import ModelObject


def expand(model: ModelObject, request: Request, agent: str = "") -> tuple[ModelObject, Request]:
    """Return the model that answers, and the request with each file's values where it has none."""
    for layer in (chain := model.with_bases()):
        if layer is not model:
            _check_may_use(model, layer, agent)
        system, schema = layer.read(ModelFile.system), layer.read(ModelFile.schema)
        request = replace(
            request,
            options=layer.read(ModelFile.default) | request.options,
            system=request.system or system,
            schema=schema if request.schema is None else request.schema,
        )
        if request.native and (system or schema is not None or layer is not model):
            # The client's own body lacks these values, so the request must be translated.
            request.native = replace(request.native, driver="")
    return chain[-1], request


def _check_may_use(prompt: ModelObject, base: ModelObject, agent: str) -> None:
    if not base.is_executable():
        cause = f"{prompt.ref} uses {base.ref}, which you may not execute"
        raise CtxError("EACCES", cause, f"name another in {prompt.quoted_path(ModelFile.base)}")
    # The agent's runtime has checked only the prompt's policy.
    if agent and base.read(ModelFile.policy):
        cause = f"{base.ref} has a policy, so an agent cannot use it through {prompt.ref}"
        raise CtxError("EACCES", cause, f"give {agent} the model {base.ref} itself")
