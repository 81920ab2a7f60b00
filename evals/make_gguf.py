"""Converts a small model to GGUF, the format of llama.cpp, without PyTorch.

    pip install gguf
    python evals/make_gguf.py smollm2.gguf               SmolLM2, for chat
    python evals/make_gguf.py --embeddings minilm.gguf   MiniLM, for embeddings

The model is downloaded first, unless it is in the cache. evals/providers.py and the tests run against the results.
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

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
WORD_START = "\N{LOWER ONE EIGHTH BLOCK}"


def convert(model: str, output: Path) -> None:
    """Write CHAT_MODEL or EMBEDDING_MODEL to a GGUF file."""
    folder, _ = fetch(model, Path(), lambda event: None)
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(output, config["model_type"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    if config["model_type"] == "bert":
        add_bert(writer, folder, config)
        add_word_pieces(writer, folder)
    else:
        add_llama(writer, folder, config)
        add_byte_pairs(writer, folder)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_byte_pairs(writer: Any, folder: Path) -> None:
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


def add_word_pieces(writer: Any, folder: Path) -> None:
    """Add BERT's vocabulary. It marks a piece that continues a word, but llama.cpp marks one that starts a word."""
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    id_of_token = tokenizer["model"]["vocab"]
    special = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = []
    for token in sorted(id_of_token, key=id_of_token.get):
        if token in special or token.startswith("##"):
            tokens.append(token.removeprefix("##"))
        else:
            tokens.append(WORD_START + token)

    writer.add_tokenizer_model("bert")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_type_count(2)
    gguf.SpecialVocab(folder).add_to_gguf(writer)


def add_bert(writer: Any, folder: Path, config: dict[str, Any]) -> None:
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.MEAN)
    gguf_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    for name, weights in load_file(folder / "model.safetensors").items():
        if not name.startswith(("pooler.", "embeddings.position_ids")):  # A mean of the tokens uses neither.
            writer.add_tensor(str(gguf_names.get_name(name, try_suffixes=[".weight", ".bias"])), weights)


def add_llama(writer: Any, folder: Path, config: dict[str, Any]) -> None:
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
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
    parser.add_argument("output", type=Path, help="the GGUF file to write")
    parser.add_argument("--embeddings", action="store_true", help="convert the embedding model")
    options = parser.parse_args()
    convert(EMBEDDING_MODEL if options.embeddings else CHAT_MODEL, options.output)


if __name__ == "__main__":
    main()
