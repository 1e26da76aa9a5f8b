"""Download or convert a model, and write it atomically. Usage: download.py MODEL TARGET.gguf"""

import json
import shutil
import sys
from pathlib import Path

import convert
from huggingface_hub import hf_hub_download, list_repo_files, snapshot_download

_OTHER_FAMILY = (
    "only SmolLM2's weights can be converted here\n"
    "name a repository of GGUF files instead, such as Qwen/Qwen3-4B-GGUF:Q4_K_M"
)


def _convert(source, target):
    if not convert.is_supported(json.loads((source / "config.json").read_bytes())):
        raise ValueError(_OTHER_FAMILY)
    convert.convert(source, target)


def _choose(files, variant):
    whole = [name for name in files if "-of-0" not in name and "mmproj" not in name]
    found = [name for name in whole if (variant or "q4_k_m").lower() in name.lower()]
    if not found and (variant or len(whole) != 1):
        raise ValueError(f"add :VARIANT to choose one of these files: {', '.join(whole)}")
    return min(found or whole, key=len)


def _make(model, scratch):
    made = scratch / "made.gguf"
    if Path(model).is_dir():
        _convert(Path(model), made)
        return made
    repository, _, variant = model.partition(":")
    if files := [name for name in list_repo_files(repository) if name.endswith(".gguf")]:
        return Path(hf_hub_download(repository, _choose(files, variant), local_dir=scratch))
    source = scratch / repository.rpartition("/")[2]
    config = Path(hf_hub_download(repository, "config.json", local_dir=source))
    if not convert.is_supported(json.loads(config.read_bytes())):
        raise ValueError(_OTHER_FAMILY)
    wanted = ["tokenizer.json", "tokenizer_config.json", "model.safetensors"]
    snapshot_download(repository, allow_patterns=wanted, local_dir=source)
    _convert(source, made)
    return made


def main(model, target):
    # This folder is kept after a failure, so that the next attempt reuses the downloads.
    scratch = target.with_suffix(".partial")
    scratch.mkdir(parents=True, exist_ok=True)
    try:
        _make(model, scratch).replace(target)
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        sys.exit(f"cannot prepare {model}: {error}")
    shutil.rmtree(scratch)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
