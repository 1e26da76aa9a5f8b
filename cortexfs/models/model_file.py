"""Handle the execution of a model file, such as `/ctx/model/main "question"`.

Into a pipe or a file, the answer is written in whole lines, so parallel callers' short answers do
not mix. A line that is over 4,096 characters, or takes over two seconds, is written as it comes.
"""

import argparse
import math
import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import trio
from msgspec.structs import replace

from cortexfs.abi import frames
from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.events import Done, Event, Notice, Said, Start
from cortexfs.abi.messages import Message, Request
from cortexfs.client import model_catalog
from cortexfs.client.model_catalog import ModelObject
from cortexfs.host.clock import now
from cortexfs.models import command_line, each, saved_prompts
from cortexfs.models.model_caller import ModelCaller
from cortexfs.models.protocol import Embed, LastCall
from cortexfs.service.instance import Instance
from cortexfs.service.relay_server import RelayClient, join_prompt, no_input

_EMBED_BATCH = 32


def _check_flags(options: argparse.Namespace) -> None:
    if (options.each or options.embed) and (options.session is not None or options.latest):
        raise invalid("--each and --embed hold no conversation", "leave out -s and -c")
    shaping = (options.system, options.options, options.files, options.schema, options.fit)
    if options.embed and any(shaping):
        raise invalid("--embed takes only text", "leave out --system, -o, -a, --schema and --fit")


class ModelCommand:
    """Answers the executions of model files. The gateway has one, and so has a bare `ctx exec`."""

    def __init__(self, instance: Instance, caller: ModelCaller, has_sessions: bool = True) -> None:
        self.last_call = LastCall([])
        """Kept only in memory, for a `-c` that may follow."""
        self._instance = instance
        self._caller = caller
        self._has_sessions = has_sessions

    async def execute(self, client: RelayClient) -> None:
        """Answer one execution, or hand it to a session or the REPL."""
        command_line.PARSER.prog = client.program
        _check_flags(options := client.parse(command_line.PARSER))
        model = model_catalog.model_at(self._instance, client.object)
        if model is None:
            raise CtxError("ENOENT", f"{client.object} is gone", "list the models: ctx provider ls")
        if options.fit:
            await self._caller.upstream.loaded_window(model.with_bases()[-1])
        if options.each:
            return await self._map(client, options, model)
        if options.embed:
            return await self._embed_one(client, options, model)
        is_kept = self._has_sessions and os.path.exists(command_line.keep_switch(self._instance))
        if options.session is not None or options.latest or is_kept:
            return await client.redirect(self._instance.socket(model.below_root))
        if request := await command_line.build_request(client, options, model):
            return await self._ask(client, model, request, options.timeout)
        if options.skip_empty:
            return None
        if 0 not in client.terminals or options.no_stdin:
            raise no_input()
        return await client.open_repl()

    async def _ask(
        self, client: RelayClient, model: ModelObject, request: Request, seconds: float | None
    ) -> None:
        run = client.run = os.urandom(8).hex()

        async def show(events: Sequence[Event]) -> None:
            await client.show(*(replace(event, run=run) for event in events))

        await show([Start(model=model.ref)])
        with trio.move_on_after(seconds or math.inf):
            models = model_catalog.with_fallbacks(self._instance, model)
            reply = await self._caller.generate(models, request, show)
            shortfall = reply.incomplete_error()
            messages = [*request.messages, reply.message]
            self.last_call = LastCall(messages, request.system, time=now())
            await show([Said("assistant", reply.message.content), reply.usage])
            if shortfall:
                raise shortfall
            return await show([Done("ok")])
        raise CtxError("ETIMEDOUT", f"{model.ref} did not finish within {seconds:g} seconds")

    async def _vectors(self, model: ModelObject, words: list[str], texts: list[str]) -> list[Any]:
        model = saved_prompts.expand(model, Request([]))[0]
        message = Embed(model.below_root, [join_prompt(words, text) for text in texts])
        return (await self._caller.embed(model, message)).vectors

    async def _embed_one(
        self, client: RelayClient, options: argparse.Namespace, model: ModelObject
    ) -> None:
        piped = await client.read_stdin(options)
        if options.skip_empty and not piped.strip():
            return None
        if not join_prompt(options.words, piped).strip():
            raise no_input()
        with trio.move_on_after(options.timeout or math.inf):
            [vector] = await self._vectors(model, options.words, [piped])
            return await client.write((1, f"{frames.dumps(vector)}\n"))
        raise CtxError(
            "ETIMEDOUT", f"{model.ref} did not finish within {options.timeout:g} seconds"
        )

    async def _map(
        self, client: RelayClient, options: argparse.Namespace, model: ModelObject
    ) -> None:
        client.transcript.as_json = False  # Here --json means a record for each item.
        if options.no_stdin or 0 in client.terminals:
            raise invalid("--each has no input", "pipe lines or JSON records into it")
        common = Request([attached := Message("user", "")], options.system)
        await command_line.apply_request_flags(client.read_file, options, common)
        has_schema = saved_prompts.expand(model, common)[1].schema is not None
        models, warned = model_catalog.with_fallbacks(self._instance, model), set[str]()

        async def warn_once(events: Sequence[Event]) -> None:
            for event in events:
                if isinstance(event, Notice) and event.is_warning and event.text not in warned:
                    warned.add(event.text)
                    await client.show(event)

        async def answer(texts: list[str]) -> list[Any]:
            content = join_prompt(options.words, texts[0]) + attached.content
            request = replace(common, messages=[replace(attached, content=content)])
            if options.fit:
                command_line.fit(request, model, " ".join(options.words), options.fit)
            reply = await self._caller.generate(models, request, warn_once)
            if shortfall := reply.incomplete_error():
                raise shortfall
            text = reply.message.content
            return [frames.parse(text, "the answer") if has_schema else text]

        items, are_records = each.split(await client.read_stdin(options))
        mapper = each.ItemMapper(
            client,
            items,
            partial(self._vectors, model, options.words) if options.embed else answer,
            as_records=are_records or options.json,
            has_json_answers=has_schema or options.embed,
            seconds=options.timeout,
        )
        await mapper.run(options.jobs, _EMBED_BATCH if options.embed else 1)
