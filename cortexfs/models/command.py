"""Handle the execution of a model file, such as `/ctx/model/main "question"`."""

import math
import os
from collections.abc import Sequence

import msgspec
import trio

from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import Done, Event, Said, Start
from cortexfs.client import model_catalog
from cortexfs.models import command_line
from cortexfs.models.model_caller import ModelCaller
from cortexfs.service.instance import Instance
from cortexfs.service.relay_server import RelayClient, no_input


async def execute(instance: Instance, model_caller: ModelCaller, client: RelayClient) -> None:
    """Answer one execution of a model file, or hand it to a session or the REPL."""
    command_line.PARSER.prog = client.program
    options = client.parse(command_line.PARSER)
    model = model_catalog.model_at(instance, client.object)
    if model is None:
        raise CtxError("ENOENT", f"{client.object} is gone", "list the models: ctx provider ls")
    if options.session is not None:
        return await client.redirect(instance.socket(model.below_root))
    request = await command_line.build_request(client, options, model)
    if request is None:
        if options.skip_empty:
            return None
        if 0 not in client.terminals or options.no_stdin:
            raise no_input()
        return await client.open_repl()
    run = client.run = os.urandom(8).hex()

    async def show(events: Sequence[Event]) -> None:
        await client.show(*(msgspec.structs.replace(event, run=run) for event in events))

    await show([Start(model=model.ref)])
    with trio.move_on_after(options.timeout or math.inf):
        models = model_catalog.with_fallbacks(instance, model)
        reply = await model_caller.generate(models, request, show)
        shortfall = reply.incomplete_error()
        await show([Said("assistant", reply.message.content), reply.usage])
        if shortfall:
            raise shortfall
        return await show([Done("ok")])
    raise CtxError("ETIMEDOUT", f"{model.ref} did not finish within {options.timeout:g} seconds")
