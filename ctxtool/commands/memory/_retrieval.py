"""The options and output that `ctx memory search`, `pack` and `brief` share."""

import argparse

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.host.console import say, warn
from cortexfs.memory.scope import MemoryScope
from cortexfs.memory.search import indexer_client
from cortexfs.memory.search.meaning import Fuse
from ctxtool.common import memory_args, number_args
from ctxtool.common.printing import show_json

_EMBEDDER = "embed"


def add_options(parser: argparse.ArgumentParser) -> None:
    summary = "rank by a provider's embeddings, which sends it the query and the searched records"
    parser.add_argument("--semantic", action="store_true", help=summary)
    parser.add_argument("--model", help=f"the model for --semantic (default: {_EMBEDDER})")
    memory_args.add_report_flags(parser, all_projects=True)


def semantic_ranker(args: argparse.Namespace, scope: MemoryScope, query: str) -> Fuse | None:
    """Return what adds a provider's embeddings to a search, or None if they are not asked for."""
    if args.model and not args.semantic:
        raise invalid("--model is for --semantic", "add --semantic to send your records to it")
    is_local = not args.model and indexer_client.model_folder(scope.instance)
    if not args.semantic or is_local or not query.strip():
        return None
    import trio

    from cortexfs.client import model_catalog
    from cortexfs.memory.search import embeddings
    from cortexfs.models import client

    try:
        model = model_catalog.resolve(scope.instance, args.model or _EMBEDDER)
    except CtxError as error:
        link = f"ln -sfn PROVIDER/NAME {scope.instance.root}/model/{_EMBEDDER}"
        remedy = (
            error.remedy
            if args.model
            else f"run: ctx memory semantic on; or use a provider's model: {link}"
        )
        raise CtxError(error.code, error.cause, remedy) from None

    def embed(texts: list[str]) -> list[list[float]]:
        return trio.run(client.embed, scope.instance, model.below_root, texts)

    history = getattr(args, "history", False)
    return embeddings.prepare(scope, query, f"{model.ref} {model.id}", embed, history=history)


def add_budget(parser: argparse.ArgumentParser, default: int) -> None:
    summary = f"print at most this many tokens (default: {default})"
    parser.add_argument(
        "--budget", type=number_args.positive, default=default, metavar="TOKENS", help=summary
    )


def print_pack(args: argparse.Namespace, *, brief: bool) -> None:
    from cortexfs.memory.pack import pack

    query, scope = memory_args.text_of(args.query), memory_args.scope_of(args)
    fuse = semantic_ranker(args, scope, query)
    memory_pack = pack(scope, query, args.budget, brief=brief, fuse=fuse)
    if args.json:
        records = [record.as_json() for record in memory_pack.records]
        show_json(memory_pack._asdict() | {"budget": args.budget, "records": records})
    elif memory_pack.text:
        say(memory_pack.text, end="")
    elif memory_pack.left_out != "nothing":
        warn(f"{args.budget} tokens hold no pack; left out: {memory_pack.left_out}")
