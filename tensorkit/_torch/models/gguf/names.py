"""Which tensors of a GGUF file make each parameter of transformers' model."""

import re

_OF_MODEL = {"model.embed_tokens": "token_embd", "model.norm": "output_norm", "lm_head": "output"}
_OF_LAYER = {
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.qkv_proj": "attn_qkv",
    "self_attn.o_proj": "attn_output",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.k_norm": "attn_k_norm",
    "self_attn.sinks": "attn_sinks",
    "post_attention_layernorm": "ffn_norm",
    "pre_feedforward_layernorm": "ffn_norm",
    "post_feedforward_layernorm": "post_ffw_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.gate_up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
    "mlp.gate": "ffn_gate_inp",
    "mlp.router": "ffn_gate_inp",
    "mlp.experts.gate_up_proj": "ffn_gate_exps ffn_up_exps",
    "mlp.experts.down_proj": "ffn_down_exps",
}
_WITH_POST_ATTENTION_NORM = ("gemma3_text", "gpt_oss")


def tensor_names(parameter: str, model_type: str) -> list[str]:
    """Two for the experts' first layer, whose gate a file keeps apart."""
    owner = re.sub(r"[._](weight|bias)$", "", parameter)
    ending = "bias" if parameter.endswith("bias") else "weight"
    if owner in _OF_MODEL:
        return [f"{_OF_MODEL[owner]}.{ending}"]
    _, _, layer, part = owner.split(".", 3)
    if part == "post_attention_layernorm" and model_type in _WITH_POST_ATTENTION_NORM:
        return [f"blk.{layer}.post_attention_norm.{ending}"]
    return [f"blk.{layer}.{name}.{ending}" for name in _OF_LAYER[part].split()]


def listed(names: set[str]) -> str:
    """The same tensor of several layers is named once."""
    kinds: dict[str, list[str]] = {}
    for name in sorted(names):
        kinds.setdefault(re.sub(r"^blk\.\d+", "blk.*", name), []).append(name)
    return ", ".join(kind if len(alike) > 1 else alike[0] for kind, alike in kinds.items())
