"""Find, download and run a sentence-embedding model in ONNX form.

The packages for that are an optional extra, so they are imported only where they are used.
"""

import importlib.util
import os
import shlex
import sys
from typing import TYPE_CHECKING, NamedTuple

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.text import one_line
from cortexfs.host import files
from cortexfs.memory import terms

if TYPE_CHECKING:
    from numpy import float32
    from numpy.typing import NDArray

DEFAULT = "Xenova/all-MiniLM-L6-v2"
_PACKAGES = ("numpy", "onnxruntime", "tokenizers", "huggingface_hub")
_TOKENIZER = "tokenizer.json"
_WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
_MAX_TOKENS = 256


def require_packages() -> None:
    if missing := [name for name in _PACKAGES if not importlib.util.find_spec(name)]:
        install = shlex.join([sys.executable, "-m", "pip", "install", *missing])
        raise CtxError("ENXIO", "search by meaning needs the extra `semantic`", f"run: {install}")


def download(folder: str) -> None:
    """Fetch the default model from the Hugging Face hub into `folder`, unless it is there."""
    from huggingface_hub import hf_hub_download

    for name in (_TOKENIZER, _WEIGHTS[0]):
        try:
            if not os.path.exists(f"{folder}/{name}"):
                hf_hub_download(DEFAULT, name, local_dir=folder)
        except Exception as error:  # Its errors have no common base.
            cause = f"cannot download {DEFAULT}: {one_line(str(error))}"
            remedy = "copy the model here, and run: ctx memory semantic on FOLDER"
            raise CtxError("EIO", cause, remedy) from None


class Embedded(NamedTuple):
    """A text's unit vector, and one for each of its tokens that is part of a telling word."""

    vector: "NDArray[float32]"
    words: "NDArray[float32]"


class LocalEmbedder:
    """A loaded model. A text's vector is the mean of its tokens' vectors."""

    def __init__(self, folder: str) -> None:
        require_packages()
        import onnxruntime
        import tokenizers

        weights = next(filter(os.path.isfile, (f"{folder}/{name}" for name in _WEIGHTS)), "")
        if not weights or not os.path.isfile(f"{folder}/{_TOKENIZER}"):
            remedy = f"name a folder with {_TOKENIZER}, and model.onnx or onnx/model.onnx"
            raise invalid(f"{folder} holds no embedding model", remedy)
        self.identity = f"{weights} {files.stamp(os.stat(weights))}"
        options = onnxruntime.SessionOptions()
        # With one thread, a call runs at the priority of the thread that makes it.
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        try:
            tokenizer = tokenizers.Tokenizer.from_file(f"{folder}/{_TOKENIZER}")
            tokenizer.truncation, tokenizer.padding = tokenizers.Truncation(_MAX_TOKENS), None
            self._tokenizer = tokenizer.compile()
            self._session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])
            self._inputs = [given.name for given in self._session.get_inputs()]
            self.size = len(self.embed("a test").vector)
        except Exception as error:  # Neither package's errors have a common base.
            raise invalid(f"cannot run the model in {folder}: {one_line(str(error))}") from None

    def _is_telling(self, token_id: int) -> bool:
        # Tokenizers put these marks at the start or the continuation of a word.
        token = (self._tokenizer.id_to_token(token_id) or "").lstrip("#▁Ġ")
        return token.isalnum() and not terms.is_stop_word(token.lower())

    def embed(self, text: str) -> Embedded:
        """Embed one text. A quantised model's results would depend on the rest of a batch."""
        import numpy

        ids = numpy.array([self._tokenizer.encode(text[:2000]).ids], numpy.int64)
        known = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        output = self._session.run(None, {name: known[name] for name in self._inputs})[0][0]
        vectors = numpy.array([output.mean(axis=0) if output.ndim == 2 else output], numpy.float32)
        if output.ndim == 2:  # Otherwise the model has pooled its tokens itself.
            telling = output[list(map(self._is_telling, ids[0].tolist()))]
            vectors = numpy.concatenate([vectors, telling], dtype=numpy.float32)
        vectors /= numpy.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)
        return Embedded(vectors[0], vectors[1:] if len(vectors) > 1 else vectors)
