"""What executing a model file does."""

import math
import os
from collections.abc import Sequence

import msgspec
import trio

from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import Done, Event, Said, Start
from cortexfs.client import model_catalog
from cortexfs.models import prompt
from cortexfs.models.calls import ModelCaller
from cortexfs.service.instance import Instance
from cortexfs.service.relay_server import RelayClient, no_input


async def execute(instance: Instance, calls: ModelCaller, caller: RelayClient) -> None:
    prompt.PARSER.prog = caller.program
    options = caller.parse(prompt.PARSER)
    model = model_catalog.model_at(instance, caller.object)
    if model is None:
        raise CtxError("ENOENT", f"{caller.object} is gone", "list the models: ctx provider ls")
    if options.session is not None:
        return await caller.redirect(instance.socket(model.below_root))
    request = await prompt.gather(caller, options, model)
    if request is None:
        if options.skip_empty:
            return None
        if 0 not in caller.terminals or options.no_stdin:
            raise no_input()
        return await caller.open_repl()
    run = caller.run = os.urandom(8).hex()

    async def show(events: Sequence[Event]) -> None:
        await caller.show(*(msgspec.structs.replace(event, run=run) for event in events))

    await show([Start(model=model.ref)])
    with trio.move_on_after(options.timeout or math.inf):
        reply = await calls.generate(model_catalog.chain(instance, model), request, show)
        shortfall = reply.shortfall()
        await show([Said("assistant", reply.message.content), reply.usage])
        if shortfall:
            raise shortfall
        return await show([Done("ok")])
    raise CtxError("ETIMEDOUT", f"{model.ref} did not finish within {options.timeout:g} seconds")
