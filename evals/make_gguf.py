"""Converts SmolLM2 to GGUF, the format of llama.cpp, without PyTorch. evals/providers.py runs against the result.

    pip install gguf
    python evals/make_gguf.py smollm2.gguf

The model is downloaded first, unless it is in the cache.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401 - importing it lets NumPy read bfloat16
import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

from metaharness.models.providers.local.weights import fetch

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def add_architecture(writer: Any, config: dict[str, Any]) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer: Any, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    id_of_token = tokenizer["model"]["vocab"]
    token_types = [gguf.TokenType.NORMAL] * len(id_of_token)
    for token in tokenizer["added_tokens"]:
        token_types[token["id"]] = gguf.TokenType.CONTROL

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(id_of_token, key=id_of_token.get))
    writer.add_token_types(token_types)
    writer.add_add_bos_token(False)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)


def add_tensors(writer: Any, folder: Path, config: dict[str, Any]) -> None:
    gguf_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in load_file(folder / "model.safetensors").items():
        if ".q_proj" in name:
            weights = _interleave_halves(weights, config["num_attention_heads"])
        elif ".k_proj" in name:
            weights = _interleave_halves(weights, config["num_key_value_heads"])
        dtype = np.float32 if weights.ndim == 1 else np.float16
        gguf_name = gguf_names.get_name(name, try_suffixes=[".weight"])
        writer.add_tensor(str(gguf_name), weights.astype(dtype))


def _interleave_halves(weights: NDArray[Any], heads: int) -> NDArray[Any]:
    """Reorder each head's rows. The rotary embedding pairs a head's two halves, but llama.cpp pairs neighbours."""
    halves = weights.reshape(heads, 2, -1, weights.shape[1])
    return halves.swapaxes(1, 2).reshape(weights.shape)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", help="the GGUF file to write")
    output = parser.parse_args().output

    folder, _ = fetch(MODEL, Path(), lambda event: None)
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(output, "llama")
    add_architecture(writer, config)
    add_tokenizer(writer, folder)
    add_tensors(writer, folder, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
