"""Fetches a Llama-architecture model and converts it for CTranslate2, without PyTorch."""

import json
import logging
import tempfile
from contextlib import suppress
from pathlib import Path

from metaharness.core.errors import InfrastructureError, UserError
from metaharness.core.events import Activity, Listener
from metaharness.core.records import Json, digest
from metaharness.core.resources import cache_folder

logger = logging.getLogger(__name__)

_WANTED_FILES = [
    "config.json",
    "generation_config.json",
    "tokenizer*.json",
    "chat_template.jinja",
    "model*.safetensors",
]
_REQUIRED_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model*.safetensors")
_USE_A_SERVER = 'For other models, run a server such as llama.cpp and use provider = "openai".'


def fetch(name: str, project: Path, emit: Listener) -> tuple[Path, str]:
    """Return the model's folder and its revision. `name` is a folder, or a model on huggingface.co."""
    folder = project / Path(name).expanduser()
    if folder.is_dir():
        files = sorted(file for pattern in _WANTED_FILES for file in folder.glob(pattern))
        return folder, digest([(file.name, file.stat().st_size, file.stat().st_mtime) for file in files])

    from huggingface_hub import errors

    try:
        folder = _download(name, emit)
    except (errors.HFValidationError, errors.RepositoryNotFoundError):
        fix = "Set `name` under [model] to a model on huggingface.co, or to a folder."
        raise UserError(f"there is no model {name!r}", fix) from None
    except OSError as error:
        fix = "Check the connection to huggingface.co, or set `name` under [model] to a folder that has it."
        raise InfrastructureError(f"{name} cannot be downloaded: {str(error).splitlines()[0]}", fix) from error
    return folder, folder.name


def _download(name: str, emit: Listener) -> Path:
    """Return the model's folder in the Hugging Face cache. A complete copy is used without checking for a newer one."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    with suppress(FileNotFoundError):
        folder = Path(snapshot_download(name, allow_patterns=_WANTED_FILES, local_files_only=True))
        if _is_complete(folder):
            return folder
    emit(Activity(f"downloading {name}"))
    logger.info("Downloading %s", name)
    disable_progress_bars()
    return Path(snapshot_download(name, allow_patterns=_WANTED_FILES))


def _is_complete(folder: Path) -> bool:
    return all(any(folder.glob(pattern)) for pattern in _REQUIRED_FILES)


def convert(folder: Path, revision: str, emit: Listener) -> Path:
    """Return the folder of the model in CTranslate2's 8-bit format. Each revision is converted once."""
    if not _is_complete(folder):
        raise UserError("lacks config.json, tokenizer.json or safetensors weights", _USE_A_SERVER, where=folder)
    destination = cache_folder("models") / f"{revision}-int8"
    if destination.is_dir():
        return destination
    emit(Activity("converting the model"))
    logger.info("Converting the model's revision %s", revision)
    with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
        output = Path(scratch, "model")
        output.mkdir()
        _build_specification(folder).save(str(output))
        if not destination.is_dir():  # Another process may have converted it meanwhile.
            output.rename(destination)
    return destination


def _build_specification(folder: Path) -> Json:
    """Return CTranslate2's description of the model, with its weights and vocabulary."""
    from tokenizers import Tokenizer

    config = json.loads((folder / "config.json").read_bytes())
    spec = _empty_specification(config)
    _load_weights(spec.decoder, folder)
    tokenizer = Tokenizer.from_file(folder / "tokenizer.json").compile()
    vocabulary = [tokenizer.id_to_token(index) or f"<unused{index}>" for index in range(config["vocab_size"])]
    spec.register_vocabulary(vocabulary)
    # CTranslate2 wants these three to be in the vocabulary. We pass every token, and the end tokens, ourselves.
    spec.config.bos_token = spec.config.eos_token = spec.config.unk_token = vocabulary[0]
    spec.config.layer_norm_epsilon = config["rms_norm_eps"]
    spec.validate()
    spec.optimize(quantization="int8")
    return spec


def _empty_specification(config: dict[str, Json]) -> Json:
    """Describe the model's architecture. Raises UserError unless it is plain Llama."""
    from ctranslate2.specs import common_spec, transformer_spec

    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    has_default_rope = rope.get("rope_type", rope.get("type", "default")) == "default"
    has_extras = any(config.get(key) for key in ("attention_bias", "mlp_bias", "quantization_config"))
    if config.get("model_type") != "llama" or not has_default_rope or has_extras:
        raise UserError("the local provider runs plain Llama-architecture models, such as SmolLM2", _USE_A_SERVER)
    heads = config.get("num_attention_heads")
    key_value_heads = config.get("num_key_value_heads", heads)
    return transformer_spec.TransformerDecoderModelSpec.from_config(
        config["num_hidden_layers"],
        heads,
        activation=common_spec.Activation.SWISH,
        ffn_glu=True,
        rms_norm=True,
        rotary_dim=0,
        rotary_interleave=False,
        rotary_base=rope.get("rope_theta", config.get("rope_theta", 10_000)),
        num_heads_kv=None if key_value_heads == heads else key_value_heads,
    )


def _load_weights(decoder: Json, folder: Path) -> None:
    import ml_dtypes  # noqa: F401 - importing it teaches NumPy bfloat16
    import numpy as np
    from safetensors.numpy import load_file

    tensors = {}
    for file in folder.glob("model*.safetensors"):
        tensors.update(load_file(file))

    def weight(*names: str) -> Json:
        return np.concatenate([tensors[f"{name}.weight"] for name in names]).astype(np.float32)

    decoder.scale_embeddings = False
    decoder.embeddings.weight = weight("model.embed_tokens")
    decoder.layer_norm.gamma = weight("model.norm")
    decoder.projection.weight = weight("lm_head" if "lm_head.weight" in tensors else "model.embed_tokens")
    for index, layer in enumerate(decoder.layer):
        prefix = f"model.layers.{index}"
        attention = f"{prefix}.self_attn"
        layer.self_attention.layer_norm.gamma = weight(f"{prefix}.input_layernorm")
        layer.self_attention.linear[0].weight = weight(
            f"{attention}.q_proj", f"{attention}.k_proj", f"{attention}.v_proj"
        )
        layer.self_attention.linear[1].weight = weight(f"{attention}.o_proj")
        layer.ffn.layer_norm.gamma = weight(f"{prefix}.post_attention_layernorm")
        layer.ffn.linear_0.weight = weight(f"{prefix}.mlp.gate_proj")
        layer.ffn.linear_0_noact.weight = weight(f"{prefix}.mlp.up_proj")
        layer.ffn.linear_1.weight = weight(f"{prefix}.mlp.down_proj")
