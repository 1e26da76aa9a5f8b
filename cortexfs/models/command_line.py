"""Turn a model file's command line and standard input into a request."""

import argparse
from collections.abc import Awaitable, Callable
from typing import Any, Literal

import msgspec

from cortexfs.abi import frames, lines, schemas, text
from cortexfs.abi.controls import MODEL_OPTIONS, ModelFile
from cortexfs.abi.errors import invalid
from cortexfs.abi.limits import FRAME_BYTES, too_large
from cortexfs.abi.messages import Image, Message, Request, image_type
from cortexfs.client.model_catalog import ModelObject
from cortexfs.service.relay_server import RelayClient, RelayParser, join_prompt

FileReader = Callable[[str], Awaitable[bytes]]


def add_request_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that an agent's file takes too."""
    add = parser.add_argument
    options = ", ".join(MODEL_OPTIONS)
    add("-o", dest="options", action="append", default=[], metavar="KEY=VALUE", help=options)
    add("-a", dest="files", action="append", default=[], metavar="FILE", help="an image or text")
    add("--schema", metavar="FILE", help="answer in JSON that fits this JSON Schema")


def _parser() -> RelayParser:
    parser = RelayParser(
        prog="MODEL",
        description="Ask the model. Standard output is the answer alone.",
        allow_abbrev=False,
    )
    parser.add_common_arguments()
    add = parser.add_argument
    add("--system", default="", metavar="TEXT", help="the system prompt")
    add_request_flags(parser)
    add("-s", "--session", help="continue, or start, the conversation of this name")
    add("--fit", choices=("head", "tail"), help="keep this end of input that exceeds the window")
    return parser


PARSER = _parser()


class _TextPart(msgspec.Struct):
    text: str


class _GivenMessage(msgspec.Struct):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[_TextPart]


class _GivenRequest(msgspec.Struct):
    messages: list[_GivenMessage] = []
    task: str = ""
    system: str = ""


def read_request(value: dict[str, Any]) -> Request:
    """Parse a request that the user has piped in as JSON."""
    given = frames.convert(value, _GivenRequest, "the request")
    system, messages = [given.system], []
    for message in given.messages:
        content = message.content
        content = content if isinstance(content, str) else "\n".join(p.text for p in content)
        if message.role == "user" or message.role == "assistant":
            messages.append(Message(message.role, content))
        else:
            system.append(content)
    messages += [Message("user", given.task)] if given.task else []
    if not any(message.content.strip() for message in messages):
        raise invalid("the request holds no message", 'give {"task": "..."} or {"messages": [...]}')
    settings = (f"{key}={value[key]}" for key in MODEL_OPTIONS if key in value)
    options = dict(lines.setting(setting, MODEL_OPTIONS) for setting in settings)
    return Request(messages, "\n\n".join(filter(None, system)), options=options)


def attach(message: Message, name: str, data: bytes) -> None:
    """Add a file to a message, as an image or as text."""
    if len(message.content) + sum(len(i.data) for i in message.images) + len(data) > FRAME_BYTES:
        raise too_large("all that is attached", FRAME_BYTES)
    if kind := image_type(data):
        message.images.append(Image(kind, data))
    elif "\0" in (content := text.decode(data)):
        raise invalid(f"{name} is neither text nor a PNG, JPEG, GIF or WebP image")
    else:
        message.content += f'\n\n<file name="{name}">\n{content.rstrip()}\n</file>'


def _fit(request: Request, model: ModelObject, instruction: str, end: str) -> None:
    """Shorten the input to fit the window, with space left for the answer.

    Only piped and attached text is cut, never the instruction.
    """
    window = model.read(ModelFile.window)
    if window is None:
        raise invalid(
            f"--fit needs the window of {model.ref}, which is not known",
            f"set it: echo TOKENS > {model.quoted_path(ModelFile.window)}",
        )
    options = model.read(ModelFile.default) | request.options
    budget = window - min(options.get("max_tokens", min(window // 8, 4096)), window // 2)
    message = request.messages[-1]
    lead = f"{instruction}\n\n" if instruction and message.content != instruction else ""
    body = message.content.removeprefix(lead)
    while body and (needed := request.tokens()) > budget:
        keep = min(len(body) - 1, len(body) * budget // needed * 99 // 100)
        body = body[:keep] if end == "head" else body[len(body) - keep :]
        message.content = lead + body


def settings_of(options: argparse.Namespace) -> dict[str, Any]:
    return dict(lines.setting(option, MODEL_OPTIONS) for option in options.options)


async def apply_request_flags(
    read: FileReader, options: argparse.Namespace, request: Request
) -> None:
    request.options |= settings_of(options)
    for path in options.files:
        attach(request.messages[-1], path, await read(path))
    if options.schema:
        content = text.decode(await read(options.schema))
        request.schema = frames.parse_object(content, options.schema)
        schemas.validator(request.schema, options.schema)


async def build_request(
    client: RelayClient, options: argparse.Namespace, model: ModelObject
) -> Request | None:
    """Build the request from arguments, standard input and attachments.

    Return None if it is empty.
    """
    settings_of(options)  # A mistake in them is reported before the input is read.
    piped = await client.read_stdin(options)
    if options.skip_empty and not piped.strip():
        return None
    if (value := await client.as_request(options.words, piped)) is not None:
        request = read_request(value)
    elif (prompt := join_prompt(options.words, piped)).strip() or options.files:
        request = Request([Message("user", prompt)])
    else:
        return None
    request.system = options.system or request.system
    await apply_request_flags(client.read_file, options, request)
    if options.fit:
        _fit(request, model, " ".join(options.words), options.fit)
    return request
