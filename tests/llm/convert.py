"""Fetch SmolLM2-135M-Instruct and write it as GGUF. llama.cpp's own converter would need PyTorch, some gigabytes."""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import gguf
import numpy as np
from huggingface_hub import snapshot_download

Q8 = gguf.GGMLQuantizationType.Q8_0


def tensors(path):
    """A safetensors file is a length, a JSON header and the data. A bfloat16 is the upper half of a float32."""
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    for name, entry in json.loads(data[8:start]).items():
        if name != "__metadata__":
            assert entry["dtype"] == "BF16", entry
            first, last = entry["data_offsets"]
            halves = np.frombuffer(data[start + first : start + last], "<u2")
            yield name, (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])


def describe(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_vocabulary(writer, directory):
    tokenizer = json.loads((directory / "tokenizer.json").read_bytes())
    ids, special = tokenizer["model"]["vocab"], {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    gguf.SpecialVocab(directory, load_merges=True).add_to_gguf(writer)


def convert(directory, output):
    config = json.loads((directory / "config.json").read_bytes())
    writer = gguf.GGUFWriter(output, "llama")
    describe(writer, config)
    add_vocabulary(writer, directory)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head = config["hidden_size"] // config["num_attention_heads"]
    for name, weights in tensors(directory / "model.safetensors"):
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # Transformers rotates the two halves of a head against each other, and llama.cpp rotates neighbours.
            weights = weights.reshape(-1, 2, head // 2, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        name = names.get_name(name, try_suffixes=(".weight",))
        if weights.ndim == 1:
            writer.add_tensor(name, weights)
        else:
            writer.add_tensor(name, gguf.quantize(weights, Q8), raw_dtype=Q8)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    target = Path(sys.argv[1])
    with TemporaryDirectory(dir=target.parent) as scratch:
        directory = Path(scratch)
        wanted = ["*.json", "model.safetensors"]
        snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", local_dir=directory, allow_patterns=wanted)
        convert(directory, directory / target.name)
        (directory / target.name).rename(target)
