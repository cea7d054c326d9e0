"""Builds any of transformers' architectures at a tiny size, with random weights."""

import inspect

import pytest
from model_support import enlivened, random, tokens, torch

transformers = pytest.importorskip("transformers")

from transformers.models.auto import modeling_auto  # noqa: E402

WIDTH, HEADS, WORDS, MOST_PARAMETERS = 64, 4, 128, 20_000_000
_SIZES = {
    WIDTH: """hidden_size d_model n_embd embed_dim embedding_size dim emb_dim projection_dim
        word_embed_proj_dim encoder_hidden_size out_hidden_size hidden_size_global lru_width
        output_hidden_size moe_intermediate_size shared_expert_intermediate_size
        shared_intermediate_size pooler_hidden_size attention_hidden_size entity_emb_size""",
    96: """intermediate_size d_ff ffn_dim encoder_ffn_dim decoder_ffn_dim hidden_dim n_inner d_inner
        ffn_hidden_size dff intermediate_size_mlp dense_intermediate_size mlp_dim""",
    HEADS: """num_attention_heads n_head n_heads num_heads encoder_attention_heads attention_heads
        decoder_attention_heads num_experts num_local_experts n_routed_experts moe_num_experts
        linear_num_key_heads linear_num_value_heads num_encoder_attention_heads
        num_decoder_attention_heads index_n_heads""",
    2: """num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers depth
        num_decoder_layers num_encoder_layers num_key_value_heads num_experts_per_tok moe_topk
        moe_k num_kv_heads""",
    WIDTH // HEADS: """head_dim d_kv d_head v_head_dim kv_lora_rank q_lora_rank kv_channels
        linear_key_head_dim linear_value_head_dim qk_head_dim global_head_dim index_head_dim""",
    8: "qk_rope_head_dim qk_nope_head_dim rotary_dim",
    5: "sliding_window",
    1: "n_group topk_group first_k_dense_replace",
    WORDS: """vocab_size src_vocab_size tgt_vocab_size decoder_vocab_size entity_vocab_size
        vocab_size_per_layer_input""",
}
SIZES = {name: size for size, names in _SIZES.items() for name in names.split()}
CLASSES = (
    modeling_auto.MODEL_MAPPING_NAMES
    | modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    | modeling_auto.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES
    | modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES
)
# An encoder is also listed as a causal model, but is seldom used as one.
CLASSES |= {
    kind: modeling_auto.MODEL_MAPPING_NAMES[kind]
    for kind in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    if kind in modeling_auto.MODEL_MAPPING_NAMES
}


def _shrunk(config):
    """The arguments that make a config tiny."""
    changes, layers = {}, getattr(config, "num_hidden_layers", None)
    settings = vars(config)
    for name, value in settings.items():
        if isinstance(value, transformers.PreTrainedConfig):
            changes[name] = {"model_type": value.model_type, **_shrunk(value)}
        elif type(value) is int and name in SIZES:
            changes[name] = min(value, SIZES[name])
        elif type(value) is int and name.endswith(("_token_id", "_token_index")):
            changes[name] = value if value < 4 else WORDS - 1 - value % 30
        elif name.endswith("_types") and isinstance(value, list) and len(value) == layers:
            changes[name] = [value[0], next((v for v in value if v != value[0]), value[0])]
    if "kv_lora_rank" in settings:
        changes |= {"num_key_value_heads": HEADS}
        changes.pop("head_dim", None)
    if type(size := settings.get("patch_size")) is int and type(settings.get("image_size")) is int:
        changes["image_size"] = min(settings["image_size"], max(4 * size, 64))
    return changes


def tiny_config(kind, **changes):
    cls = transformers.CONFIG_MAPPING[kind]
    return cls(**_shrunk(cls()) | changes)


def tiny(kind, attention=None, **changes):
    names = CLASSES[kind]
    cls = getattr(transformers, names if isinstance(names, str) else names[0])
    config = tiny_config(kind, **changes)
    options = {"attn_implementation": attention} if attention else {}
    if kind not in ("bert", "llama"):
        with torch.device("meta"):
            count = cls._from_config(tiny_config(kind, **changes)).num_parameters()
        if count > MOST_PARAMETERS:
            raise ValueError(f"it still has {count} parameters")
    torch.manual_seed(0)
    return enlivened(cls._from_config(config, dtype=torch.float32, **options))


def inputs_for(model, padding=None):
    config, names = model.config, inspect.signature(model.forward).parameters
    main, inputs = model.main_input_name, {}
    needs_both = "pixel_values" in names and "return_loss" in names
    if main == "input_ids" or needs_both:
        inputs = tokens(padding=padding)
    if "pixel_values" in main or needs_both:
        vision = getattr(config, "vision_config", config)
        size = getattr(vision, "image_size", 64)
        size = (size, size) if isinstance(size, int) else size
        frames = [vision.num_frames] if hasattr(vision, "num_frames") else []
        inputs["pixel_values"] = random(2, *frames, getattr(vision, "num_channels", 3), *size)
    if main == "input_values":
        inputs[main] = random(2, 2000)
    if main == "input_features":
        inputs[main] = random(2, config.num_mel_bins, 2 * config.max_source_positions)
    if "decoder_input_ids" in names:
        inputs["decoder_input_ids"] = tokens(length=5)["input_ids"]
    return inputs


def generated(model, inputs, **options):
    """Tokens and logits. Nothing ends it early."""
    inputs = {name: value for name, value in inputs.items() if name != "decoder_input_ids"}
    start = {"decoder_start_token_id": 1} if model.config.is_encoder_decoder else {}
    result = model.generate(
        **inputs,
        **{"max_new_tokens": 4, "do_sample": False, "pad_token_id": 0} | start | options,
        output_logits=True,
        return_dict_in_generate=True,
    )
    return result.sequences, result.logits
