"""Turn a model file's command line and standard input into a request."""

import argparse
from collections.abc import Awaitable, Callable
from typing import Any, Literal

import msgspec

from cortexfs.abi import frames, lines, schemas, text
from cortexfs.abi.controls import MODEL_OPTIONS, ModelFile
from cortexfs.abi.errors import advising, invalid
from cortexfs.abi.limits import FRAME_BYTES, too_large
from cortexfs.abi.messages import PDF, Image, Message, Request, image_type
from cortexfs.client.model_catalog import ModelObject
from cortexfs.models import saved_prompts
from cortexfs.service.instance import Instance
from cortexfs.service.relay_server import RelayClient, RelayParser, join_prompt

FileReader = Callable[[str], Awaitable[bytes]]

_MAX_JOBS = 64
_SCHEMA_REMEDY = 'give --schema a JSON Schema, such as {"type": "object"}, or a file that holds one'


def add_request_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that an agent's file takes too."""
    add = parser.add_argument
    options = ", ".join(MODEL_OPTIONS)
    add("-o", dest="options", action="append", default=[], metavar="KEY=VALUE", help=options)
    add(
        "-a",
        dest="files",
        action="append",
        default=[],
        metavar="FILE",
        help="text, an image or a PDF",
    )
    add("--schema", metavar="FILE|JSON", help="answer in JSON that fits this JSON Schema")


def jobs(text: str) -> int:
    """Parse the value of -j for argparse."""
    if not text.isdecimal() or not 1 <= int(text) <= _MAX_JOBS:
        raise argparse.ArgumentTypeError(f"give a number from 1 to {_MAX_JOBS}")
    return int(text)


def keep_switch(instance: Instance) -> str:
    """Return the file whose presence makes one-shot calls into stored conversations."""
    return f"{instance.home()}/chat/keep"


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
    which = parser.add_mutually_exclusive_group().add_argument
    which("-s", "--session", help="continue, or start, the conversation of this name")
    which("-c", "--continue", dest="latest", action="store_true", help="continue the last call")
    add("--embed", action="store_true", help="print the input's vector as JSON")
    add("--each", action="store_true", help="answer each line or JSON record of standard input")
    summary = "how many calls --each makes at once (default: 4)"
    add("-j", dest="jobs", type=jobs, default=4, metavar="N", help=summary)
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
    if given.task:
        messages.append(Message("user", given.task))
    if not any(message.content.strip() for message in messages):
        raise invalid("the request holds no message", 'give {"task": "..."} or {"messages": [...]}')
    if stop := value.get("stop"):
        value = value | {"stop": frames.dumps([stop] if isinstance(stop, str) else stop)}
    settings = (f"{key}={value[key]}" for key in MODEL_OPTIONS if key in value)
    options = dict(lines.setting(setting, MODEL_OPTIONS) for setting in settings)
    return Request(messages, "\n\n".join(filter(None, system)), options=options)


def attach(message: Message, name: str, data: bytes) -> None:
    """Add a file to a message, as an image, a PDF or text."""
    if len(message.content) + sum(len(i.data) for i in message.images) + len(data) > FRAME_BYTES:
        raise too_large("all that is attached", FRAME_BYTES)
    if kind := PDF if data.startswith(b"%PDF-") else image_type(data):
        message.images.append(Image(kind, data))
        if kind == PDF:  # A prompt may tell several apart by their names.
            message.content += f'\n\n<attached name="{name}"/>'
    elif "\0" in (content := text.decode(data)):
        raise invalid(
            f"{name} is neither text, a PDF, nor a PNG, JPEG, GIF or WebP image",
            f"make it one of those; if it is text that is not UTF-8, {text.CONVERT}",
        )
    else:
        message.content += f'\n\n<file name="{name}">\n{content.rstrip()}\n</file>'


def fit(request: Request, model: ModelObject, instruction: str, end: str) -> None:
    """Shorten the input to fit the window, with space left for the answer.

    Only piped and attached text is cut, never the instruction.
    """
    window = model.read(ModelFile.window)
    if window is None:
        raise invalid(
            f"--fit needs the window of {model.ref}, which is not known",
            f"set it: echo TOKENS > {model.quoted_path(ModelFile.window)}",
        )
    whole = saved_prompts.expand(model, request)[1]
    budget = window - min(whole.options.get("max_tokens", min(window // 8, 4096)), window // 2)
    message = request.messages[-1]
    lead = f"{instruction}\n\n" if instruction and message.content != instruction else ""
    body = message.content.removeprefix(lead)
    while body and (needed := whole.tokens()) > budget:
        keep = min(len(body) - 1, len(body) * budget // needed * 99 // 100)
        body = body[:keep] if end == "head" else body[len(body) - keep :]
        message.content = lead + body


def settings_of(options: argparse.Namespace) -> dict[str, Any]:
    return dict(lines.setting(option, MODEL_OPTIONS) for option in options.options)


def is_inline(schema: str) -> bool:
    """Whether the value of --schema is the schema itself, and not the name of a file."""
    return schema.lstrip().startswith("{")


def parse_schema(content: str, given: str) -> dict[str, Any]:
    name = "the schema" if is_inline(given) else given
    with advising(_SCHEMA_REMEDY):
        schemas.validator(schema := frames.parse_object(content, name), name)
    return schema


async def apply_request_flags(
    read: FileReader, options: argparse.Namespace, request: Request
) -> None:
    request.options |= settings_of(options)
    for path in options.files:
        with advising("give -a one readable file, and repeat it for each other"):
            attach(request.messages[-1], path, await read(path))
    if given := options.schema:
        with advising(_SCHEMA_REMEDY):
            content = given if is_inline(given) else text.decode(await read(given))
        request.schema = parse_schema(content, given)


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
        fit(request, model, " ".join(options.words), options.fit)
    return request
