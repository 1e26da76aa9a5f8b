"""One session as an editor drives it: each prompt is a run on the agent's socket."""

import asyncio
import base64
import binascii
import os
from collections.abc import Sequence
from contextlib import closing, suppress
from urllib.parse import unquote, urlsplit

import msgspec
from acp import Client, RequestError, schema

from cortexfs.abi import frames
from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.events import AnyEvent, ApprovalRequest, Done, Error
from cortexfs.abi.limits import FRAME_BYTES, too_large
from cortexfs.abi.messages import Message, attachment_warning
from cortexfs.abi.requests import Approve, Cancel, Decision, Send
from cortexfs.abi.transcript import QUESTION, is_about_network
from cortexfs.acp_server.updates import UpdateWriter, agent_text
from cortexfs.models.command_line import attach
from cortexfs.service import sockets
from cortexfs.tools.protocol import CHANNEL_FRAME_BYTES

_decode = msgspec.json.Decoder(AnyEvent).decode
_NO_ANSWER = "The user can answer only in their next message. End your turn with the question."


def _name_of(uri: str) -> str:
    """Return a file's path, which the agent's tools take, or any other address as it is."""
    with suppress(ValueError):
        if (parts := urlsplit(uri)).scheme == "file":
            return unquote(parts.path) + (parts.fragment and f"#{parts.fragment}")
    return uri


def _decoded(data: str) -> bytes:
    try:
        return base64.b64decode(data)
    except (binascii.Error, ValueError):
        raise invalid("an attachment of the prompt is not valid base64") from None


def message_of(blocks: Sequence[object]) -> Message:
    """Join the blocks of a prompt. Attachments follow the text, which names them in place."""
    words, files = [], []
    for block in blocks:
        match block:
            case schema.TextContentBlock():
                words.append(block.text)
            case schema.ResourceContentBlock():
                words.append(_name_of(block.uri))
            case schema.ImageContentBlock():
                files.append(("the image", _decoded(block.data)))
            case schema.EmbeddedResourceContentBlock(resource=resource):
                if isinstance(resource, schema.TextResourceContents):
                    data = resource.text.encode(errors="replace")
                else:
                    data = _decoded(resource.blob)
                words.append(_name_of(resource.uri))
                files.append((words[-1], data))
            case _:
                raise invalid("an agent takes text, files and images, and no audio")
    message = Message("user", "")
    for word in words:
        is_spaced = not message.content[-1:].strip() or not word[:1].strip()
        message.content += word if is_spaced else f" {word}"
    for name, data in files:
        attach(message, name, data)
        if warning := attachment_warning(data, name):  # An editor shows no stderr.
            message.content += f"\n[{warning}]"
    if not (message.content.strip() or message.images):
        raise invalid("the prompt is empty")
    return message


def _options(request: ApprovalRequest) -> list[schema.PermissionOption]:
    options = [
        ("allow_once", "Allow once", "allow_once"),
        ("allow_session", "Allow in this session", "allow_always"),
    ]
    if is_about_network(request):
        options.append(("allow_project", "Allow for this project", "allow_always"))
        options.append(("allow_always", "Add to the policy", "allow_always"))
    options.append(("deny", "Reject", "reject_once"))
    fields = (dict(zip(("optionId", "name", "kind"), option, strict=True)) for option in options)
    return list(map(schema.PermissionOption.model_validate, fields))


class EditorSession:
    """A session that an editor has opened. The `EditorAgent` keeps it until the editor leaves."""

    def __init__(self, editor: Client, socket: str, send: Send, updates: UpdateWriter) -> None:
        """`send` has everything for a run but its input."""
        self.send = send
        self.notice = ""
        """Shown before the next answer. An editor drops what comes before it knows the session."""
        self._editor = editor
        self._socket = socket
        self._updates = updates
        self._runs: dict[str, asyncio.StreamWriter | None] = {}
        self._cancelled: set[str] = set()

    async def replay(self, messages: list[Message]) -> None:
        for update in self._updates.of_history(messages):
            await self._editor.session_update(self.send.session, update)

    async def _decide(self, request: ApprovalRequest) -> Approve:
        if request.name.rpartition("/")[2] == QUESTION:
            return Approve(request.run, request.id, "deny", _NO_ANSWER)
        decision: Decision = "deny"
        with suppress(RequestError, ConnectionError, ValueError):
            call, options = self._updates.permission(request), _options(request)
            answer = await self._editor.request_permission(self.send.session, call, options)
            chosen = getattr(answer.outcome, "option_id", "")
            if chosen in (option.option_id for option in options):
                decision = msgspec.convert(chosen, Decision)
        return Approve(request.run, request.id, decision)

    async def _follow(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> tuple[Done, Error | None]:
        async def answer(request: ApprovalRequest) -> None:
            writer.write(frames.line(await self._decide(request)))

        questions, error = [], None
        try:
            while (line := await reader.readline()).endswith(b"\n"):
                match event := _decode(line):
                    case Done():
                        return event, error
                    case Error(code="ESRCH"):
                        pass  # An answer or a cancellation came too late.
                    case Error():
                        error = event
                    case ApprovalRequest():
                        questions.append(asyncio.create_task(answer(event)))
                    case _:
                        for update in self._updates.of_event(event):
                            await self._editor.session_update(self.send.session, update)
        finally:
            for question in questions:
                question.cancel()
        raise CtxError("ECONNRESET", "the runtime stopped", "send again; the session is kept")

    async def prompt(self, message: Message) -> schema.PromptResponse:
        run = os.urandom(8).hex()
        text = message.content if message.content.strip() else "(see the image)"
        send = msgspec.structs.replace(self.send, id=run, input=text, images=message.images)
        if len(frame := frames.line(send)) > FRAME_BYTES:
            raise too_large("the prompt", FRAME_BYTES)
        self._runs[run] = None
        try:
            if notice := self.notice:
                self.notice = ""
                await self._editor.session_update(self.send.session, agent_text(f"[{notice}]\n\n"))
            connected = await asyncio.to_thread(sockets.connect, self._socket)
            reader, writer = await asyncio.open_unix_connection(
                sock=connected, limit=CHANNEL_FRAME_BYTES
            )
            with closing(writer):  # The run is attached, so this cancels one that is left.
                if run in self._cancelled:
                    return schema.PromptResponse(stop_reason="cancelled")
                self._runs[run] = writer
                writer.write(frame)
                done, error = await self._follow(reader, writer)
            was_cancelled = done.status == "cancelled" or run in self._cancelled
        finally:
            del self._runs[run]
            self._cancelled.discard(run)
        if was_cancelled or not error:
            return schema.PromptResponse(stop_reason="cancelled" if was_cancelled else "end_turn")
        if error.code not in ("EOVERFLOW", "ENOMSG") and error.limit != "steps":
            raise error.exception()
        await self._editor.session_update(self.send.session, agent_text(f"\n\n[{error.message}]"))
        reasons = {"EOVERFLOW": "max_tokens", "ENOMSG": "refusal", "EDQUOT": "max_turn_requests"}
        return schema.PromptResponse.model_validate({"stopReason": reasons[error.code]})

    def cancel(self) -> None:
        for run, writer in self._runs.items():
            self._cancelled.add(run)
            if writer:
                writer.write(frames.line(Cancel(id=run)))
