"""Change a request that a provider has refused into the nearest one that it may accept.

Models differ in the options that they take, even within one vendor, and new ones appear faster than
a table could follow. So the refusal's text decides. Each workaround removes or lowers something,
which bounds the number of tries.

If a server's error suggests that `cache`, `token_field`, `stream_usage` or `alternate` is wrong for
it, the request is sent again with the other value. The model's `log` then shows the line to add to
`options` in order to avoid the first attempt.

The gateway remembers for an hour what worked.
"""

import re
from dataclasses import dataclass, field, replace

import msgspec

from cortexfs.abi.messages import PDF, Message, Request
from cortexfs.abi.tokens import estimate
from cortexfs.models import json_answers, pdf_text
from cortexfs.models.drivers import message_conversion
from cortexfs.models.drivers.base import Json, ModelTarget
from cortexfs.models.drivers.registry import driver_named
from cortexfs.models.failures import ProviderFailure

# These are compiled at their first use, so that a waking gateway does not wait for that.
_UNSUPPORTED = (
    r"(?i)unsupported|not (be )?support|deprecated|not (permitted|allowed|enabled)|unknown"
    r"|unrecognized|\bonly\b|cannot|extra (field|input)"
)
_STALE_STATE = r"(?i)signature|thinking.{0,3} block|encrypted.content|reasoning"
_EFFORT = r"(?i)effort|thinking.?(level|budget|config|type|mode)|support thinking"
_NO_EFFORT = r"(?i)support thinking|parameter|thinking is not supported"
_NEXT_EFFORT = {
    "none": "minimal",
    "minimal": "low",
    "max": "xhigh",
    "xhigh": "high",
    "medium": "high",
}
_SCHEMA = (
    r"(?i)response_?format|json_?schema|output_config.format|text.format|structured.output|grammar"
    r"|schema is too"
)
_FILE = r"(?i)pdf|\bfile|document|message format"
_IMAGE = r"(?i)image|vision|modal"
# A pattern in a provider's error, and the provider option and value that avoid that error.
_SETTINGS = (
    ("max_completion_tokens.{0,3} instead", "token_field", "max_completion_tokens"),
    ("stream_options", "stream_usage", "off"),
    ("roles must alternate", "alternate", "on"),
    ("cache_control", "cache", "off"),
)
# Below this size, our estimate of a request's tokens says too little.
_MIN_CHECKED_TOKENS = 3000


@dataclass(frozen=True)
class Workaround:
    """One change to a call."""

    how: str
    """It completes the sentence "sending it again"."""
    settings: Json = field(default_factory=dict)
    options: Json = field(default_factory=dict)
    """New values of the request's options. None removes one."""
    drops_state: bool = False
    translates: bool = False
    """Whether a client's own request must be translated for it."""
    is_lasting: bool = True
    """Whether the next call of this kind will need it too, with no setting to make it the rule."""

    def apply(self, target: ModelTarget, request: Request) -> tuple[ModelTarget, Request]:
        options = {k: v for k, v in (request.options | self.options).items() if v is not None}
        messages = request.messages
        if self.drops_state:
            messages = [msgspec.structs.replace(message, opaque=None) for message in messages]
        request = msgspec.structs.replace(request, options=options, messages=messages)
        if self.translates and request.native:
            request.native = msgspec.structs.replace(request.native, driver="")
        return replace(target, settings=target.settings | self.settings), request


def _for_option(cause: str, target: ModelTarget, request: Request) -> Workaround | None:
    options = request.options
    for key, pattern in (("top_p", "top_?p"), ("temperature", "temperature"), ("seed", "seed")):
        if key in options and re.search(pattern, cause, re.I) and re.search(_UNSUPPORTED, cause):
            return Workaround(f"without {key}", options={key: None})
    if "stop" in options and re.search(r"\bstop(_?sequences)?\b", cause, re.IGNORECASE):
        return Workaround("and cutting the answer here", options={"stop": None})
    for pattern, key, value in driver_named(target.driver).FEATURES.model_settings:
        if target.settings.get(key) != value and re.search(pattern, cause):
            return Workaround(f"with {key}={value}", {key: value})
    if "effort" in options and re.search(_EFFORT, cause):
        effort = None if re.search(_NO_EFFORT, cause) else _NEXT_EFFORT.get(options["effort"])
        how = f"with effort={effort}" if effort else "without effort"
        return Workaround(how, options={"effort": effort})
    return None


def _for_content(cause: str, target: ModelTarget, request: Request) -> Workaround | None:
    mode = target.settings.get("json", "schema")
    if request.schema is not None and mode != "prompt" and re.search(_SCHEMA, cause):
        has_json_mode = driver_named(target.driver).FEATURES.has_json_mode
        mode = "object" if mode == "schema" and has_json_mode else "prompt"
        return Workaround(f"with json={mode}", {"json": mode})
    has_pdf = any(file.media_type == PDF for message in request.messages for file in message.images)
    if has_pdf and re.search(_FILE, cause):
        return Workaround("with the text of its PDFs", {"pdf": "text"}, is_lasting=False)
    if re.search(_STALE_STATE, cause) and any(map(target.state_of, request.messages)):
        return Workaround("without old reasoning", drops_state=True, is_lasting=False)
    return None


def find(cause: str, target: ModelTarget, request: Request) -> Workaround | None:
    """Return the change that avoids what `cause` complains of, if there is one."""
    for pattern, key, value in _SETTINGS:
        if target.settings.get(key) != value and re.search(pattern, cause):
            how = f"with {key}={value}, which its .d/options can make the rule"
            return Workaround(how, {key: value}, is_lasting=False)
    return _for_option(cause, target, request) or _for_content(cause, target, request)


def _has_image(request: Request) -> bool:
    return any(file.media_type != PDF for message in request.messages for file in message.images)


def _for_attachment(
    failure: ProviderFailure, request: Request, is_native: bool
) -> Workaround | None:
    """A client sends its history again with each message, so one refusal would end them all.

    Servers word that refusal in many ways. Only a body that has passed through is given the
    benefit of the doubt, since its client knows the provider's other errors.
    """
    is_suspect = not is_native and failure.code == "EIO"
    has_pdf = any(file.media_type == PDF for message in request.messages for file in message.images)
    if has_pdf and (is_suspect or re.search(_FILE, failure.cause)):
        return Workaround(
            "with the text of its PDFs", {"pdf": "text"}, translates=True, is_lasting=False
        )
    if _has_image(request) and (is_suspect or re.search(_IMAGE, failure.cause)):
        return Workaround(
            "without its images", {"images": "off"}, translates=True, is_lasting=False
        )
    return None


def for_failure(
    failure: ProviderFailure, target: ModelTarget, request: Request
) -> Workaround | None:
    """Return the change with which to send a failed request again, if there is one."""
    native = request.native
    # OpenRouter answers 404 if no provider of a model takes images.
    is_about_images = failure.code == "ENOENT" and "image input" in failure.cause
    if failure.code not in ("EIO", "EAGAIN") and not is_about_images:
        return None
    found = find(failure.cause, target, request)
    is_native = bool(native and native.driver == target.driver)
    # The only field that we add to a client's own request is `stream_options`.
    if found and (not is_native or "stream_usage" in found.settings):
        return found
    return _for_attachment(failure, request, is_native) if native and not native.problem else None


def _without_images(message: Message) -> Message:
    pdfs = [file for file in message.images if file.media_type == PDF]
    notes = ["[An image is left out: the model does not take it.]"] * (
        len(message.images) - len(pdfs)
    )
    content = "\n\n".join(filter(None, [message.content, *notes]))
    return msgspec.structs.replace(message, content=content, images=pdfs)


def describe_lost_images(ref: str, asked: Request, sent: Request) -> str:
    if _has_image(asked) and not _has_image(sent):
        return f"warning: {ref} does not take these images, so it gets a note in their place"
    return ""


def describe_losses(ref: str, asked: Request, sent: Request) -> str:
    """Return a line about the user's options that are not sent as given, or ""."""
    changes = [
        f"does not take {key}={value:g}"
        if isinstance(value, float)
        else f"does not take {key}={value}"
        for key, value in asked.options.items()
        if sent.options.get(key) != value and key != "stop"
    ]
    effort = sent.options.get("effort")
    instead = f"effort={effort}" if effort and effort != asked.options["effort"] else ""
    ending = f"using {instead}" if instead and len(changes) == 1 else "left out"
    if instead and len(changes) > 1:
        ending = f"using {instead}, and leaving out the rest"
    return f"warning: {ref} {', and '.join(changes)}; {ending}" if changes else ""


async def as_accepted(target: ModelTarget, request: Request) -> Request:
    """Put the schema and the PDFs into the text, where the provider has no field for them."""
    mode, features = target.settings.get("json", "schema"), driver_named(target.driver).FEATURES
    if request.schema is not None and mode != "schema":
        request = json_answers.with_schema_in_prompt(request)
        request.schema = request.schema if mode == "object" and features.has_json_mode else None
    if request.native:
        messages = message_conversion.with_paired_results(request.messages)
        if target.settings.get("images") == "off":
            messages = list(map(_without_images, messages))
        request = msgspec.structs.replace(request, messages=messages)
    if target.settings.get("pdf", features.pdf) == "text":
        return await pdf_text.with_text(request)
    return request


def describe_undercount(ref: str, request: Request, counted: int | None) -> str:
    """Return a warning if the provider counted far less input than we sent, or else ""."""
    if not counted:
        return ""
    sent = estimate(request.system) + sum(estimate(message.content) for message in request.messages)
    if sent < max(_MIN_CHECKED_TOKENS, 2 * counted):
        return ""
    return (
        f"warning: {ref} counted {counted} input tokens of about {sent}, so it may have dropped"
        " the rest; raise the server's context size (for Ollama, OLLAMA_CONTEXT_LENGTH)"
    )
