"""Choose the conversation for a model file's -s or -c, or for a one-shot call that is kept."""

import argparse
import os
import time

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.events import Notice
from cortexfs.abi.messages import Request
from cortexfs.abi.requests import Send
from cortexfs.abi.session_layout import MESSAGES
from cortexfs.agents.engine.runtime import Runtime
from cortexfs.agents.sessions.directory import SessionDirectory, fresh_name
from cortexfs.models import client as gateway
from cortexfs.models.protocol import LastCall
from cortexfs.models.request_server import IDLE_SECONDS
from cortexfs.service.instance import Instance
from cortexfs.service.relay_server import RelayClient


async def _latest(instance: Instance, client: RelayClient) -> str | LastCall:
    """Return the newest conversation's name, or the last one-shot call if that came later."""
    sessions, call = SessionDirectory.of(instance, ""), await gateway.last_call(instance)
    session = next(
        filter(lambda s: s.files.size(MESSAGES), map(sessions.session, sessions.newest_first())),
        None,
    )
    event = session.last_event() if session else None
    if call.messages and (not event or call.time > event.time):
        return call
    if not session:
        remedy = "leave out -c; to keep calls for longer than the gateway runs: ctx chat keep on"
        raise CtxError("ENOENT", "there is no call to continue", remedy)
    # The gateway may have gone to sleep, and forgotten a later call.
    is_old = time.time() - os.stat(f"{session.files.folder}/{MESSAGES}").st_mtime > IDLE_SECONDS
    if is_old and event:
        await client.show(
            Notice(f"continuing {session.name}, of {event.time[:16]}Z", is_warning=True)
        )
    return session.name


async def send_for(
    runtime: Runtime, client: RelayClient, options: argparse.Namespace, request: Request
) -> Send:
    """Return the send for a request. A new conversation first gets the messages before its last."""
    *earlier, message = request.messages
    name, system = options.session, request.system
    if earlier and (name is not None or options.latest):
        raise invalid("a session holds its own history", "give one message, or leave out -s and -c")
    if options.latest:
        latest = await _latest(runtime.target.instance, client)
        if isinstance(latest, str):
            name = latest
        else:
            earlier, system = latest.messages, system or latest.system
    send = Send(
        input=message.content if message.content.strip() else "(see the attachment)",
        session=fresh_name() if name is None else name,
        images=message.images,
        system=system,
        options=request.options,
        schema=request.schema,
    )
    if earlier:
        conversation = runtime.conversation(send)
        async with conversation.turn():
            for old in earlier:
                conversation.context.add(old)
    return send
