"""Save a prompt as a model file.

The file calls another model with this system prompt, these options and this schema:
ctx prompt commit-message "Write a commit message for this diff." makes model/my/commit-message.
Saving a name again replaces it. To remove one, remove its folder NAME.d.
"""

import argparse
import os
import sys
from typing import Any

from cortexfs.abi import frames, lines
from cortexfs.abi.controls import MODEL_OPTIONS, Control, ModelFile, ProviderFile, stop_sequences
from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.limits import CONTROL_BYTES, read_within
from cortexfs.abi.names import check_name
from cortexfs.client import model_catalog
from cortexfs.client.model_catalog import ModelObject
from cortexfs.host.console import decode_input, say
from cortexfs.models import command_line, secrets
from cortexfs.service.instance import Instance, require


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", metavar="[FOLDER/]NAME", help="its name below model/ (default folder: my)")
    add("system", metavar="PROMPT", help="the system prompt, or - for standard input")
    add("--model", default="main", help="the model that answers (default: main)")
    summary = ", ".join(MODEL_OPTIONS)
    add("-o", dest="options", action="append", default=[], metavar="KEY=VALUE", help=summary)
    add("--schema", metavar="FILE|JSON", help="answer in JSON that fits this JSON Schema")
    add("--private", action="store_true", help="save it in your home, for you alone")


def _schema(given: str) -> str:
    if not command_line.is_inline(content := given):
        with open(given, "rb") as file:
            content = decode_input(read_within(file.read, CONTROL_BYTES, given), given)
    return frames.dumps(command_line.parse_schema(content, given))


def _control_files(args: argparse.Namespace) -> dict[Control[Any], str]:
    system = args.system
    if system == "-":
        data = read_within(sys.stdin.buffer.read, CONTROL_BYTES, "the prompt")
        system = decode_input(data, "the prompt")
    if not system.strip():
        raise invalid("the prompt is empty", "give it as an argument, or pipe it in with -")
    options = dict(lines.setting(option, MODEL_OPTIONS) for option in args.options)
    if "#" in options.get("stop", ""):  # In a control file, it could start a comment.
        options["stop"] = frames.dumps(stop_sequences(options["stop"])).replace("#", "\\u0023")
    files: dict[Control[Any], str] = {
        ModelFile.base: args.model.removeprefix("model/"),
        ModelFile.system: system,
        ModelFile.default: "\n".join(f"{key}={value}" for key, value in options.items()),
        ModelFile.schema: _schema(args.schema) if args.schema else "",
        ModelFile.cap: "chat",
    }
    for control, content in files.items():  # A mistake must not leave half of an earlier prompt.
        control.load(os.fsencode(content))
    return files


def _location(instance: Instance, args: argparse.Namespace) -> ModelObject:
    folder, _, name = args.name.removeprefix("model/").rpartition("/")
    is_own = args.private or secrets.belongs_to_root(instance)
    below = f"model/{check_name(folder or 'my', 'provider')}/{check_name(name, 'model')}"
    below = f"home/{os.getuid()}/{below}" if is_own else below
    return ModelObject("model", f"{instance.root}/{below}", below)


def run(args: argparse.Namespace) -> None:
    instance = require()
    prompt, files = _location(instance, args), _control_files(args)
    provider = prompt.provider
    if prompt in model_catalog.resolve(instance, files[ModelFile.base]).with_bases():
        raise invalid(f"{prompt.ref} would call itself", "name another model with --model")
    is_taken = prompt.exists() and not prompt.read(ModelFile.base)
    if is_taken or provider.read(ProviderFile.url) or provider.read(ProviderFile.gguf):
        cause = f"{provider.name} holds a provider's own models"
        raise CtxError("EEXIST", cause, f"choose another folder, such as my/{prompt.name}")
    if prompt.exists():
        for control, content in files.items():
            prompt.write(control, content)
    else:
        if not provider.exists():
            os.makedirs(provider.path, 0o755, exist_ok=True)
            provider.create({})
        prompt.create(files)
    say(prompt.path)
