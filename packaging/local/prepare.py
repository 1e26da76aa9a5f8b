"""Find or install llama.cpp and a model, and print the GGUF file and the server's command.

MODEL is a .gguf file, a Hugging Face repository of them (ORG/NAME[:VARIANT]), or SmolLM2's weights
as a repository or a folder. CTX_LOCAL_MODEL changes its default, and CTX_LLAMA_SERVER names the
llama-server to use. Whatever is installed or downloaded goes to ~/.cache/cortexfs/local.
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cortexfs/local"


def note(text):
    print(text, file=sys.stderr, flush=True)


def run(*command):
    """Run a command with its output on stderr, because the caller parses our stdout."""
    if status := subprocess.run(command, stdout=sys.stderr, check=False).returncode:
        sys.exit(status)


def find_server():
    if named := os.environ.get("CTX_LLAMA_SERVER"):
        return shutil.which(named) or sys.exit(f"CTX_LLAMA_SERVER ({named}) is not a program")
    prefix = CACHE / "llama.cpp"
    path = os.pathsep.join((os.environ.get("PATH", os.defpath), str(prefix / "bin")))
    if found := shutil.which("llama-server", path=path):
        return found
    if conda := next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None):
        note(f"Installing llama.cpp from conda-forge into {prefix}.")
        channel = ("--override-channels", "--channel", "conda-forge")
        run(conda, "create", "--yes", "--quiet", "--prefix", prefix, *channel, "llama.cpp=*=cpu*")
    elif brew := shutil.which("brew"):
        note("Installing llama.cpp with Homebrew.")
        run(brew, "install", "llama.cpp")
    return shutil.which("llama-server", path=path) or sys.exit(
        "llama-server is not installed, and neither micromamba, conda nor brew is here to get it\n"
        "install llama.cpp (your distribution may package it), or name one in CTX_LLAMA_SERVER"
    )


def downloader():
    """Return the Python of a separate environment with the packages that only a download needs."""
    folder, wanted = CACHE / "python", HERE / "requirements.txt"
    python, stamp = folder / "bin/python", folder / "requirements.txt"
    if not (python.exists() and stamp.exists() and stamp.read_text() == wanted.read_text()):
        note(f"Installing the download tools into {folder}.")
        run(sys.executable, "-m", "venv", "--clear", folder)
        run(python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "-r", wanted)
        shutil.copy(wanted, stamp)
    return python


def find_model(model):
    given = Path(model).expanduser()
    if given.is_file():
        return given.absolute()
    if given.is_dir():
        model, stem = str(given.resolve()), f"folder/{given.resolve().name}"
    elif re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(:[\w.-]+)?", model) and not model.endswith(".gguf"):
        stem = model.replace(":", "-")
    else:
        sys.exit(f"{model} is not a file, folder or repository\nname a .gguf file, or ORG/NAME")
    target = CACHE / "models" / f"{stem}.gguf"
    if not target.exists():
        python = downloader()
        note(f"Preparing {model} as {target}.")
        run(python, "-B", HERE / "download.py", model, target)
    return target


def main():
    parser = argparse.ArgumentParser(prog="./run local", description=__doc__.partition("\n\n")[2])
    default = os.environ.get("CTX_LOCAL_MODEL") or DEFAULT_MODEL
    parser.add_argument(
        "model", nargs="?", default=default, metavar="MODEL", help=f"default: {default}"
    )
    model = parser.parse_args().model
    command = [os.path.abspath(find_server())]
    path = find_model(model)
    with path.open("rb") as file:
        is_smol = b"smollm2" in file.read(4096).lower() + os.fsencode(path.name.lower())
    if is_smol:
        # Copy the template, so that the provider works after this checkout is removed.
        # The temperature is 0 because this model makes things up when it samples.
        CACHE.mkdir(parents=True, exist_ok=True)
        template = shutil.copy(HERE / "smollm2.jinja", CACHE)
        command += ["--chat-template-file", template, "--temp", "0"]
    print(path, shlex.join(command), sep="\n")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
