"""Turns the fields of a GGUF file into a config of transformers."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import transformers

from .file import File

Settings = dict[str, Any]
_NEEDED: Any = object()
_GEMMA3_27B_LAYERS = 62
_GEMMA3_PATTERN = 6  # every sixth layer sees all keys


class _Fields:
    """Reads the architecture's own fields. `rotation` takes its tensors out of the file."""

    def __init__(self, file: File, architecture: str) -> None:
        self.file, self.architecture = file, architecture
        self.layers = self.count("block_count")
        if not any(name.startswith(f"blk.{self.layers - 1}.") for name in file.tensors):
            raise file.damage(f"it lacks the last of its {self.layers} layers")
        self.width, self.heads = self.count("embedding_length"), self.count("attention.head_count")
        self.head_width = self.count("attention.key_length", self.width // self.heads)
        self.turned = self.count("rope.dimension_count", self.head_width)
        self.context = self.count("context_length")

    def get(self, name: str, default: Any = _NEEDED) -> Any:
        value = self.file.fields.get(f"{self.architecture}.{name}", default)
        if value is _NEEDED:
            raise self.file.damage(f"it has no field {self.architecture}.{name}")
        return value

    def number(self, name: str, default: Any = _NEEDED) -> Any:
        """A positive number. Where there is a default, 0 asks for it too."""
        value = self.get(name, default)
        if default is not _NEEDED and value in (0, default):
            return default
        if isinstance(value, list):
            raise self.file.refusal(f"has a {name} for each layer, which load_gguf does not take")
        if type(value) not in (int, float) or not 0 < value < math.inf:
            raise self.file.damage(f"{self.architecture}.{name} is {value!r}")
        return value

    def count(self, name: str, default: Any = _NEEDED) -> Any:
        if isinstance(value := self.number(name, default), float):
            raise self.file.damage(f"{self.architecture}.{name} is {value!r}")
        return value

    def has(self, tensor: str) -> bool:
        return tensor in self.file.tensors

    def _divisors(self, name: str) -> Any:
        tensor = self.file.tensors.pop(f"{name}.weight", None)
        if tensor is not None and (tensor.data.shape, tensor.data.dtype.kind) != (
            (self.turned // 2,),
            "f",
        ):
            raise self.file.damage(f"{name} must hold {self.turned // 2} floats")
        return None if tensor is None else tensor.data.astype(np.float64)

    def rotation(self) -> Settings:
        base = {"rope_theta": float(self.number("rope.freq_base", 1e4))}
        # Older files give a factor and no type, which means linear scaling.
        kind = self.get("rope.scaling.type", "linear")
        factor = float(self.number("rope.scaling.factor", self.number("rope.scale_linear", 1)))
        gain = float(self.number("rope.scaling.attn_factor", 1))
        trained = self.count("rope.scaling.original_context_length", self.context)
        always, short, long = map(
            self._divisors, ("rope_freqs", "rope_factors_short", "rope_factors_long")
        )
        short, long = (short, long) if always is None else (always, always)
        if kind == "yarn" and short is None and long is None:
            return base | {
                "rope_type": "yarn",
                "factor": factor,
                "original_max_position_embeddings": trained,
                "attention_factor": gain * (1 + 0.1 * math.log(factor)),
                "beta_fast": float(self.number("rope.scaling.yarn_beta_fast", 32)),
                "beta_slow": float(self.number("rope.scaling.yarn_beta_slow", 1)),
            }
        if kind not in ("none", "linear", "longrope"):
            raise self.file.refusal(f"has the rotation scaling {kind!r}, which load_gguf lacks")
        if (short is None) != (long is None):
            raise self.file.damage("it has only one of rope_factors_short and rope_factors_long")
        factor = factor if kind == "linear" else 1.0
        if short is None and gain == 1:
            scaling = {"rope_type": "linear", "factor": factor}
            return base | ({"rope_type": "default"} if factor == 1 else scaling)
        # This type alone takes a divisor for each pair, and so a saved config keeps them.
        ones = np.ones(self.turned // 2)
        return base | {
            "rope_type": "longrope",
            "short_factor": (factor * (ones if short is None else short)).tolist(),
            "long_factor": (factor * (ones if long is None else long)).tolist(),
            "original_max_position_embeddings": trained,
            "factor": max(self.context / trained, 1.0),
            "attention_factor": gain,
        }


def _experts(fields: _Fields, count_name: str) -> Settings:
    count, chosen = fields.count("expert_count"), fields.count("expert_used_count")
    if chosen > count:
        raise fields.file.damage(f"it chooses {chosen} of {count} experts")
    return {count_name: count, "num_experts_per_tok": chosen}


def _llama(fields: _Fields) -> Settings:
    if fields.count("expert_count", 0):
        return {"model_type": "mixtral", **_experts(fields, "num_local_experts")}
    return {
        "model_type": "llama",
        "attention_bias": fields.has("blk.0.attn_q.bias"),
        "mlp_bias": fields.has("blk.0.ffn_up.bias"),
    }


def _qwen3_moe(fields: _Fields) -> Settings:
    return {
        "model_type": "qwen3_moe",
        "moe_intermediate_size": fields.count("expert_feed_forward_length"),
        "norm_topk_prob": True,
        **_experts(fields, "num_experts"),
    }


def _layer_types(layers: int, pattern: int) -> list[str]:
    return ["sliding_attention" if (i + 1) % pattern else "full_attention" for i in range(layers)]


def _gemma3(fields: _Fields) -> Settings:
    window = fields.count("attention.sliding_window", None)
    pattern = fields.count("attention.sliding_window_pattern", _GEMMA3_PATTERN) if window else 1
    local_base = float(fields.number("rope.freq_base_swa", 1e4))
    cap = fields.number("final_logit_softcapping", None)
    # No field says so, but the largest model scales its scores by another width.
    is_largest = fields.layers == _GEMMA3_27B_LAYERS
    return {
        "model_type": "gemma3_text",
        "sliding_window": window or fields.context,
        "layer_types": _layer_types(fields.layers, pattern),
        "query_pre_attn_scalar": fields.width // fields.heads if is_largest else fields.head_width,
        "final_logit_softcapping": cap and float(cap),
        "rope_parameters": {
            "full_attention": fields.rotation(),
            "sliding_attention": {"rope_type": "default", "rope_theta": local_base},
        },
    }


def _phi3(fields: _Fields) -> Settings:
    trained = fields.count("rope.scaling.original_context_length", fields.context)
    share = {"partial_rotary_factor": fields.turned / fields.head_width}
    return {
        "model_type": "phi3",
        "sliding_window": fields.count("attention.sliding_window", None),
        "original_max_position_embeddings": trained,
        "rope_parameters": fields.rotation() | share,
        **share,  # transformers 5.0 writes this one, or 1, over the other
    }


def _gpt_oss(fields: _Fields) -> Settings:
    return {
        "model_type": "gpt_oss",
        "intermediate_size": fields.count("expert_feed_forward_length"),
        "sliding_window": fields.count("attention.sliding_window"),
        "layer_types": _layer_types(fields.layers, 2),
        **_experts(fields, "num_local_experts"),
    }


_ARCHITECTURES: dict[str, Callable[[_Fields], Settings]] = {
    "gemma3": _gemma3,
    "gpt-oss": _gpt_oss,
    "llama": _llama,
    "phi3": _phi3,
    "qwen2": lambda _: {"model_type": "qwen2"},
    "qwen3": lambda _: {"model_type": "qwen3"},
    "qwen3moe": _qwen3_moe,
}


def config_of(file: File) -> Any:
    architecture = file.fields.get("general.architecture")
    if not isinstance(architecture, str):
        raise file.damage("it names no architecture")
    if architecture not in _ARCHITECTURES:
        raise file.refusal(
            f"has the architecture {architecture!r}, and load_gguf opens"
            f" {', '.join(_ARCHITECTURES)}: load the model with transformers, and accelerate it"
        )
    fields = _Fields(file, architecture)
    if not fields.get("attention.causal", True):
        raise file.refusal("is not a causal language model, the only kind that load_gguf opens")
    if fields.turned != fields.head_width and architecture != "phi3":
        raise file.refusal(
            f"turns {fields.turned} of a head's {fields.head_width} values, and transformers'"
            f" {architecture} turns all"
        )
    if not fields.has("token_embd.weight"):
        raise file.damage("it lacks the tensor token_embd.weight")
    words = file.tensors["token_embd.weight"].shape[0]

    def token(name: str) -> Any:
        number = file.fields.get(f"tokenizer.ggml.{name}_token_id")
        return number if type(number) is int and 0 <= number < words else None

    settings = {
        "vocab_size": words,
        "hidden_size": fields.width,
        "intermediate_size": fields.count("feed_forward_length"),
        "num_hidden_layers": fields.layers,
        "num_attention_heads": fields.heads,
        "num_key_value_heads": fields.count("attention.head_count_kv", fields.heads),
        "head_dim": fields.head_width,
        "max_position_embeddings": fields.context,
        "rms_norm_eps": float(fields.number("attention.layer_norm_rms_epsilon")),
        "tie_word_embeddings": not fields.has("output.weight"),
        "bos_token_id": token("bos"),
        "eos_token_id": token("eos"),
        "pad_token_id": token("padding"),
    } | _ARCHITECTURES[architecture](fields)
    if "rope_parameters" not in settings:
        settings["rope_parameters"] = fields.rotation()
    try:
        return transformers.AutoConfig.for_model(**settings)
    except Exception as error:  # its checks raise classes that have nothing else in common
        raise file.refusal(f"has settings that transformers refuses: {error}") from error
