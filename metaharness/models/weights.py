"""Fetches a Llama-architecture model and converts it for CTranslate2, with no PyTorch."""

import json
import tempfile
from pathlib import Path

from metaharness.core.errors import InfrastructureError, UserError
from metaharness.core.events import Activity, Listener
from metaharness.core.records import Json, digest
from metaharness.core.resources import cache_folder

_WANTED = ["config.json", "generation_config.json", "tokenizer*.json", "chat_template.jinja", "model*.safetensors"]
_OTHERWISE = 'For other models, run a server such as llama.cpp and use provider = "openai".'


def fetch(name: str, project: Path, emit: Listener) -> tuple[Path, str]:
    """The model's folder and its revision. A copy that is already here is used as it is."""
    if (folder := project / Path(name).expanduser()).is_dir():
        files = sorted(file for pattern in _WANTED for file in folder.glob(pattern))
        return folder, digest([(file.name, file.stat().st_size, file.stat().st_mtime) for file in files])

    from huggingface_hub import errors, snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    try:
        try:
            folder = Path(snapshot_download(name, allow_patterns=_WANTED, local_files_only=True))
        except FileNotFoundError:
            folder = Path()
        if folder == Path() or not _complete(folder):
            emit(Activity(f"downloading {name}"))
            disable_progress_bars()
            folder = Path(snapshot_download(name, allow_patterns=_WANTED))
    except (errors.HFValidationError, errors.RepositoryNotFoundError):
        fix = "Set `name` under [model] to a model on huggingface.co, or to a folder."
        raise UserError(f"there is no model {name!r}", fix) from None
    except OSError as error:
        fix = "Check the connection to huggingface.co, or set `name` under [model] to a folder that has it."
        raise InfrastructureError(f"{name} cannot be downloaded: {str(error).splitlines()[0]}", fix) from error
    return folder, folder.name


def _complete(folder: Path) -> bool:
    needed = ("config.json", "tokenizer.json", "tokenizer_config.json", "model*.safetensors")
    return all(any(folder.glob(pattern)) for pattern in needed)


def converted(folder: Path, revision: str, emit: Listener) -> Path:
    if not _complete(folder):
        raise UserError("lacks config.json, tokenizer.json or safetensors weights", _OTHERWISE, where=folder)
    destination = cache_folder("models") / f"{revision}-int8"
    if not destination.is_dir():
        emit(Activity("converting the model"))
        with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
            output = Path(scratch, "model")
            output.mkdir()
            _specification(folder).save(str(output))
            if not destination.is_dir():
                output.rename(destination)
    return destination


def _specification(folder: Path) -> Json:
    import ml_dtypes  # noqa: F401 - teaches NumPy bfloat16
    import numpy as np
    from ctranslate2.specs import common_spec, transformer_spec
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    config = json.loads((folder / "config.json").read_bytes())
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    heads = config.get("num_attention_heads")
    plain = rope.get("rope_type", rope.get("type", "default")) == "default" and not any(
        config.get(key) for key in ("attention_bias", "mlp_bias", "quantization_config")
    )
    if config.get("model_type") != "llama" or not plain:
        raise UserError("the local provider runs plain Llama-architecture models, such as SmolLM2", _OTHERWISE)
    stored = {name: array for file in folder.glob("model*.safetensors") for name, array in load_file(file).items()}

    def weight(*names: str) -> Json:
        return np.concatenate([stored[f"{name}.weight"] for name in names]).astype(np.float32)

    shared_heads = config.get("num_key_value_heads", heads)
    spec = transformer_spec.TransformerDecoderModelSpec.from_config(
        config["num_hidden_layers"],
        heads,
        activation=common_spec.Activation.SWISH,
        ffn_glu=True,
        rms_norm=True,
        rotary_dim=0,
        rotary_interleave=False,
        rotary_base=rope.get("rope_theta", config.get("rope_theta", 10_000)),
        num_heads_kv=None if shared_heads == heads else shared_heads,
    )
    decoder = spec.decoder
    decoder.scale_embeddings = False
    decoder.embeddings.weight = weight("model.embed_tokens")
    decoder.layer_norm.gamma = weight("model.norm")
    decoder.projection.weight = weight("lm_head" if "lm_head.weight" in stored else "model.embed_tokens")
    for index, layer in enumerate(decoder.layer):
        at = f"model.layers.{index}"
        layer.self_attention.layer_norm.gamma = weight(f"{at}.input_layernorm")
        layer.self_attention.linear[0].weight = weight(*(f"{at}.self_attn.{part}_proj" for part in "qkv"))
        layer.self_attention.linear[1].weight = weight(f"{at}.self_attn.o_proj")
        layer.ffn.layer_norm.gamma = weight(f"{at}.post_attention_layernorm")
        layer.ffn.linear_0.weight = weight(f"{at}.mlp.gate_proj")
        layer.ffn.linear_0_noact.weight = weight(f"{at}.mlp.up_proj")
        layer.ffn.linear_1.weight = weight(f"{at}.mlp.down_proj")
    tokenizer = Tokenizer.from_file(folder / "tokenizer.json").compile()
    vocabulary = [tokenizer.id_to_token(index) or f"<unused{index}>" for index in range(config["vocab_size"])]
    spec.register_vocabulary(vocabulary)
    # CTranslate2 wants these three to be in the vocabulary. We pass every token, and the end tokens, ourselves.
    spec.config.bos_token = spec.config.eos_token = spec.config.unk_token = vocabulary[0]
    spec.config.layer_norm_epsilon = config["rms_norm_eps"]
    spec.validate()
    spec.optimize(quantization="int8")
    return spec
