"""Convert SmolLM2's safetensors to an 8-bit GGUF file, one tensor at a time, without PyTorch."""

import json
import math
from pathlib import Path

import gguf
import numpy as np
from tqdm import tqdm

_Q8 = gguf.GGMLQuantizationType.Q8_0
_VOCABULARY = 49152


def is_supported(config):
    """Accept only SmolLM2: other families differ in tokenizer and rotary scaling."""
    return (config.get("model_type"), config.get("vocab_size")) == ("llama", _VOCABULARY)


def _describe(writer, source, config):
    heads = config["num_attention_heads"]
    writer.add_name(source.name)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // heads)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def _add_tokenizer(writer, source, config):
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    numbers, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    tokens = sorted(numbers, key=numbers.get)
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    kinds = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if text in special else kinds.NORMAL for text in tokens])
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(
        json.loads((source / "tokenizer_config.json").read_bytes())["chat_template"]
    )


def _tensor(data, name, entry, config):
    if entry["dtype"] != "BF16":
        raise ValueError(f"{name} is {entry['dtype']}, and only BF16 weights can be converted")
    start, end = entry["data_offsets"]
    bits = data[start:end].view(np.uint16).astype(np.uint32) << 16
    tensor = bits.view(np.float32).reshape(entry["shape"])
    for part, key in (("q_proj", "num_attention_heads"), ("k_proj", "num_key_value_heads")):
        if part in name:  # Hugging Face and ggml order the rotary halves differently.
            halves = tensor.reshape(config[key], 2, -1, tensor.shape[1])
            tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
    return tensor if tensor.ndim == 1 else gguf.quants.quantize(tensor, _Q8)


def convert(source: Path, target: Path):
    config = json.loads((source / "config.json").read_bytes())
    raw = np.memmap(source / "model.safetensors", mode="r")
    start = 8 + int.from_bytes(raw[:8], "little")
    entries = json.loads(bytes(raw[8:start]))
    entries.pop("__metadata__", None)
    writer = gguf.GGUFWriter(target, "llama")
    _describe(writer, source, config)
    _add_tokenizer(writer, source, config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, entry in entries.items():
        shape, theirs = entry["shape"], names.get_name(name, try_suffixes=(".weight",))
        if len(shape) == 1:
            writer.add_tensor_info(theirs, shape, np.dtype(np.float32), 4 * shape[0])
        else:
            packed = gguf.quants.quant_shape_to_byte_shape(shape, _Q8)
            writer.add_tensor_info(theirs, packed, np.dtype(np.uint8), math.prod(packed), _Q8)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for name, entry in tqdm(entries.items(), "Converting", unit="tensor", disable=None):
        writer.write_tensor_data(_tensor(raw[start:], name, entry, config))
    writer.close()
