"""Builds any of transformers' architectures at a tiny size, with random weights."""

import inspect

import pytest
from model_support import enlivened, random, tokens, torch

transformers = pytest.importorskip("transformers")

from transformers.models.auto import modeling_auto  # noqa: E402

WIDTH, HEADS, WORDS, MOST_PARAMETERS = 64, 4, 128, 30_000_000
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
    8: """qk_rope_head_dim qk_nope_head_dim rotary_dim mamba_chunk_size chunk_size mamba_d_state
        ssm_state_size""",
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


# Not every architecture takes every change, so there are milder ways to try.
_OF_HEADS = {name for name in SIZES if "head" in name or name in ("rotary_dim", "kv_channels")}
_OF_WIDTH = {name for name, size in SIZES.items() if size == WIDTH} | _OF_HEADS
SIZINGS = (
    SIZES,
    SIZES | {"num_hidden_layers": 5, "num_layers": 5},  # room for each kind of layer
    {name: size for name, size in SIZES.items() if name not in _OF_HEADS}
    | {name: 256 for name in ("hidden_size", "out_hidden_size")}
    | {name: 2 for name in ("num_attention_heads", "num_heads", "num_key_value_heads")},
    {name: size for name, size in SIZES.items() if name not in _OF_WIDTH},
)
_IF_UNSET = ("head_dim", "num_key_value_heads", "num_experts_per_tok", "n_routed_experts")


def _shrunk(config, sizes):
    """The arguments that make a config tiny."""
    changes, layers = {}, getattr(config, "num_hidden_layers", None)
    settings = vars(config)
    for name, value in settings.items():
        if isinstance(value, transformers.PreTrainedConfig):
            changes[name] = {"model_type": value.model_type, **_shrunk(value, sizes)}
        elif type(value) is int and name in sizes:
            changes[name] = min(value, sizes[name])
        elif value is None and name in sizes and name in (*_IF_UNSET, "vocab_size"):
            changes[name] = sizes[name]
        elif type(value) is int and name.endswith(("_token_id", "_token_index")):
            changes[name] = value if value < 4 else WORDS - 1 - value % 30
        elif name.endswith("_types") and isinstance(value, list) and len(value) == layers:
            count = min(layers, sizes["num_hidden_layers"])
            other = next((kind for kind in value if kind != value[0]), value[0])
            changes[name] = [*value[: count - 1], other]
    if "kv_lora_rank" in settings and "num_attention_heads" in changes:
        changes["num_key_value_heads"] = changes["num_attention_heads"]
        changes.pop("head_dim", None)
    is_staged = "depths" in settings  # each stage halves the image
    size, whole = settings.get("patch_size"), settings.get("image_size")
    if type(size) is int and type(whole) is int and not is_staged:
        changes["image_size"] = min(whole, max(4 * size, 64))
    if is_staged and isinstance(settings["depths"], (list, tuple)):
        changes["depths"] = [1] * len(settings["depths"])
    return changes


def tiny(kind, attention=None, sizes=SIZES, **changes):
    names, config_class = CLASSES[kind], transformers.CONFIG_MAPPING[kind]
    cls = getattr(transformers, names if isinstance(names, str) else names[0])

    def built():
        config = config_class(**_shrunk(config_class(), sizes) | changes)
        options = {"attn_implementation": attention} if attention else {}
        return cls._from_config(config, dtype=torch.float32, **options)

    with torch.device("meta"):
        if (count := built().num_parameters()) > MOST_PARAMETERS:
            raise ValueError(f"it still has {count} parameters")
    torch.manual_seed(0)
    return enlivened(built())


def inputs_for(model, padding=None):
    config, names = model.config, inspect.signature(model.forward).parameters
    main, inputs = model.main_input_name, {}
    is_required = "input_ids" in names and names["input_ids"].default is inspect.Parameter.empty
    needs_both = "pixel_values" in names and ("return_loss" in names or is_required)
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
        encoder = getattr(config, "encoder_config", config)
        bins = getattr(encoder, "num_mel_bins", 80)
        frames = getattr(encoder, "max_source_positions", None)
        inputs[main] = random(2, bins, 2 * frames) if frames else random(2, 64, bins)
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
