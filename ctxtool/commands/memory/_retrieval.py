"""What `ctx memory search`, `pack` and `brief` share."""

import argparse

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.host.console import say, warn
from cortexfs.memory.scope import MemoryScope
from cortexfs.memory.search.query import Fuse
from ctxtool.common import memory_args
from ctxtool.common.output import add_json, show_json

_EMBEDDER = "embed"


def add_options(parser: argparse.ArgumentParser) -> None:
    summary = "also rank by meaning; this sends the query and the records in view to a model"
    parser.add_argument("--semantic", action="store_true", help=summary)
    parser.add_argument("--model", help=f"for --semantic, instead of the alias `{_EMBEDDER}`")
    memory_args.add_everywhere(parser)
    memory_args.add_space(parser)
    add_json(parser)


def fuse_of(args: argparse.Namespace, view: MemoryScope, query: str) -> Fuse | None:
    if args.model and not args.semantic:
        raise invalid("--model is for --semantic", "add --semantic to send your records to it")
    if not args.semantic or not query.strip():
        return None
    import trio

    from cortexfs.client import model_catalog
    from cortexfs.memory.search import embeddings
    from cortexfs.models import client

    try:
        model = model_catalog.resolve(view.instance, args.model or _EMBEDDER)
    except CtxError as error:
        link = f"ln -sfn PROVIDER/NAME {view.instance.root}/model/{_EMBEDDER}"
        remedy = error.remedy if args.model else f"name an embedding model with --model, or: {link}"
        raise CtxError(error.code, error.cause, remedy) from None

    def embed(texts: list[str]) -> list[list[float]]:
        return trio.run(client.embed, view.instance, model.below_root, texts)

    history = getattr(args, "history", False)
    return embeddings.prepare(view, query, f"{model.ref} {model.id}", embed, history=history)


def add_budget(parser: argparse.ArgumentParser, default: int) -> None:
    summary = f"the most tokens to print ({default})"
    parser.add_argument(
        "--budget", type=memory_args.positive, default=default, metavar="TOKENS", help=summary
    )


def print_pack(args: argparse.Namespace, *, brief: bool) -> None:
    from cortexfs.memory.pack import pack

    query, view = memory_args.text_of(args.query), memory_args.view_of(args)
    made = pack(view, query, args.budget, brief=brief, fuse=fuse_of(args, view, query))
    if args.json:
        records = [record.facts() for record in made.records]
        show_json(made._asdict() | {"budget": args.budget, "records": records})
    elif made.text:
        say(made.text, end="")
    elif made.left_out != "nothing":
        warn(f"{args.budget} tokens hold no pack; left out: {made.left_out}")
