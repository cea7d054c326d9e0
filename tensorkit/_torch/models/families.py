"""The known blocks: where each class keeps its parts, as paths of attributes.

A class whose parts are not there, or that computes something else, is simply not fused.
"""

from dataclasses import dataclass, replace


@dataclass(frozen=True, kw_only=True)
class Family:
    norms_first: bool
    attention: str  # the module with `config`, `is_causal`, `scaling` and `layer_idx`
    head_width: str
    qkv: tuple[str, ...]
    project: str
    attention_norm: str
    gate: str | None = None
    up: str
    activation: str
    down: str
    mlp_norm: str
    head_norms: tuple[str, ...] = ()
    has_rotary: bool = False
    has_cache: bool = False
    has_position_bias: bool = False
    clamps_float16: bool = False


_BERT = Family(
    norms_first=False,
    attention="attention.self",
    head_width="attention.self.attention_head_size",
    qkv=("attention.self.query", "attention.self.key", "attention.self.value"),
    project="attention.output.dense",
    attention_norm="attention.output.LayerNorm",
    up="intermediate.dense",
    activation="intermediate.intermediate_act_fn",
    down="output.dense",
    mlp_norm="output.LayerNorm",
)
_MPNET = replace(
    _BERT,
    attention="attention.attn",
    head_width="attention.attn.attention_head_size",
    qkv=("attention.attn.q", "attention.attn.k", "attention.attn.v"),
    project="attention.attn.o",
    attention_norm="attention.LayerNorm",
    has_position_bias=True,
)
_DISTILBERT = Family(
    norms_first=False,
    attention="attention",
    head_width="attention.attention_head_size",
    qkv=("attention.q_lin", "attention.k_lin", "attention.v_lin"),
    project="attention.out_lin",
    attention_norm="sa_layer_norm",
    up="ffn.lin1",
    activation="ffn.activation",
    down="ffn.lin2",
    mlp_norm="output_layer_norm",
)
_VIT = Family(
    norms_first=True,
    attention="attention",
    head_width="attention.head_dim",
    qkv=("attention.q_proj", "attention.k_proj", "attention.v_proj"),
    project="attention.o_proj",
    attention_norm="layernorm_before",
    up="mlp.fc1",
    activation="mlp.activation_fn",
    down="mlp.fc2",
    mlp_norm="layernorm_after",
)
_WHISPER_ENCODER = Family(
    norms_first=True,
    attention="self_attn",
    head_width="self_attn.head_dim",
    qkv=("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    project="self_attn.out_proj",
    attention_norm="self_attn_layer_norm",
    up="fc1",
    activation="activation_fn",
    down="fc2",
    mlp_norm="final_layer_norm",
    clamps_float16=True,
)
_GPT2 = Family(
    norms_first=True,
    attention="attn",
    head_width="attn.head_dim",
    qkv=("attn.c_attn",),
    project="attn.c_proj",
    attention_norm="ln_1",
    up="mlp.c_fc",
    activation="mlp.act",
    down="mlp.c_proj",
    mlp_norm="ln_2",
    has_cache=True,
)
_LLAMA = Family(
    norms_first=True,
    attention="self_attn",
    head_width="self_attn.head_dim",
    qkv=("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    project="self_attn.o_proj",
    attention_norm="input_layernorm",
    gate="mlp.gate_proj",
    up="mlp.up_proj",
    activation="mlp.act_fn",
    down="mlp.down_proj",
    mlp_norm="post_attention_layernorm",
    has_rotary=True,
    has_cache=True,
)
_QWEN3 = replace(_LLAMA, head_norms=("self_attn.q_norm", "self_attn.k_norm"))

TORCH_ENCODER = Family(
    norms_first=False,  # each instance says
    attention="self_attn",
    head_width="self_attn.head_dim",
    qkv=("self_attn",),
    project="self_attn.out_proj",
    attention_norm="norm1",
    up="linear1",
    activation="activation",
    down="linear2",
    mlp_norm="norm2",
)

FAMILIES = {"torch.nn.modules.transformer.TransformerEncoderLayer": TORCH_ENCODER} | {
    f"transformers.models.{folder}.modeling_{folder}.{name}": family
    for folder, name, family in [
        ("bert", "BertLayer", _BERT),
        ("camembert", "CamembertLayer", _BERT),
        ("electra", "ElectraLayer", _BERT),
        ("roberta", "RobertaLayer", _BERT),
        ("xlm_roberta", "XLMRobertaLayer", _BERT),
        ("mpnet", "MPNetLayer", _MPNET),
        ("distilbert", "TransformerBlock", _DISTILBERT),
        ("deit", "DeiTLayer", _VIT),
        ("vit", "ViTLayer", _VIT),
        ("whisper", "WhisperEncoderLayer", _WHISPER_ENCODER),
        ("gpt2", "GPT2Block", _GPT2),
        ("llama", "LlamaDecoderLayer", _LLAMA),
        ("mistral", "MistralDecoderLayer", _LLAMA),
        ("qwen2", "Qwen2DecoderLayer", _LLAMA),
        ("qwen3", "Qwen3DecoderLayer", _QWEN3),
    ]
}
