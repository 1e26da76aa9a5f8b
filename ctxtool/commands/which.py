"""Print the file that a model's, agent's or tool's name means."""

import argparse

from cortexfs.agents.definition import AgentDefinition
from cortexfs.client import model_catalog
from cortexfs.client.objects import Object
from cortexfs.service.instance import require
from ctxtool.common.output import add_json, show_json
from tsh.main import find as find_tool


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("family", choices=("model", "agent", "tool"))
    parser.add_argument("name", metavar="NAME")
    add_json(parser)


def find(family: str, name: str) -> Object:
    if family == "tool":
        return find_tool(name)
    return (model_catalog.resolve if family == "model" else AgentDefinition.existing)(
        require(), name
    )


def run(args: argparse.Namespace) -> None:
    path = find(args.family, args.name).path
    show_json({"path": path}) if args.json else print(path)
