"""Fit a request of the HTTP front to what its model is known to take.

Its client may not know which model answers, and sends its history again with each message. Some
servers drop an image in silence, and others refuse it at every call.
"""

from msgspec.structs import replace

from cortexfs.abi.controls import ModelFile
from cortexfs.abi.messages import PDF, Request
from cortexfs.client.model_catalog import ModelObject
from cortexfs.models.workarounds import Workaround

# Our count of the input is an estimate, so the window alone never lowers a limit below this.
_ROOM_STEP = 16_384


def with_output_limit(model: ModelObject, request: Request) -> Request:
    """Lower `max_tokens` to the model's limit, and to what the input leaves of its window."""
    if not (request.native and (asked := request.options.get("max_tokens"))):
        return request
    limit = min(asked, model.read(ModelFile.max_output) or asked)
    if limit > _ROOM_STEP and (window := model.read(ModelFile.window)):
        room = window - request.tokens() * 5 // 4
        # In steps, since the gateway remembers its workarounds by a request's options.
        limit = min(limit, max(1, room // _ROOM_STEP) * _ROOM_STEP)
    return replace(request, options=request.options | {"max_tokens": limit})


def for_inputs(model: ModelObject, request: Request) -> Workaround | None:
    """Return the change that puts text in place of the files that the model does not take."""
    if not request.native or request.native.problem:
        return None
    types = {file.media_type for message in request.messages for file in message.images}
    if not (types and (taken := model.read(ModelFile.input))):
        return None
    settings = {}
    if PDF in types and "pdf" not in taken:
        settings["pdf"] = "text"
    if types - {PDF} and "image" not in taken:
        settings["images"] = "off"
    return Workaround("", settings, translates=True) if settings else None
