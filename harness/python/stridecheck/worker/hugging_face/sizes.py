"""The sizes of a small model. Types name one size in many ways, and a type gets the keys that it has."""

from typing import Any, NamedTuple

TOKENS = 6
FRAMES = 12
HEADS = 2
HEAD_WIDTH = 8
WIDTH = HEADS * HEAD_WIDTH


class Size(NamedTuple):
    # The names are separated by spaces.
    keys: str
    smallest: Any
    drawn: tuple[Any, ...] = ()


LAYER_COUNT = Size(
    "num_hidden_layers num_layers n_layer n_layers num_decoder_layers encoder_layers decoder_layers "
    "encoder_num_hidden_layers decoder_num_hidden_layers num_encoder_layers",
    1,
    (2, 3),
)
MODEL_WIDTH = Size("hidden_size d_model n_embd dim emb_dim", WIDTH, (24, 15))
HEAD_COUNT = Size(
    "num_attention_heads num_heads n_head n_heads attention_heads encoder_attention_heads decoder_attention_heads "
    "encoder_num_attention_heads decoder_num_attention_heads",
    HEADS,
    (1, 4),
)
# These two follow the heads and the width, unless they are drawn themselves.
KEY_HEAD_COUNT = Size("num_key_value_heads num_kv_heads", HEADS, (1,))
OUTER_WIDTH = Size("word_embed_proj_dim embedding_size output_hidden_size pooler_output_size", WIDTH, (11,))

OF_TEXT = [
    Size(
        "intermediate_size ffn_dim d_ff n_inner hidden_dim ffn_hidden_size encoder_ffn_dim decoder_ffn_dim "
        "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size",
        24,
        (25, 40),
    ),
    Size("vocab_size", 32, (33, 41)),
    Size("max_position_embeddings n_positions max_target_positions", 32, (17,)),
    Size("head_dim d_kv v_head_dim", HEAD_WIDTH),
    Size("rotary_dim qk_rope_head_dim qk_nope_head_dim", HEAD_WIDTH // 2),
    Size("kv_lora_rank q_lora_rank state_size", 4, (5,)),
    Size("sliding_window local_attention", 4),
    Size("window_size", 2),
    Size("pad_token_id decoder_start_token_id", 0),
    Size("bos_token_id cls_token_id", 1),
    Size("eos_token_id forced_eos_token_id sep_token_id", 2),
    Size("begin_suppress_tokens", None),
]
OF_EXPERTS = [
    Size("num_local_experts num_experts n_routed_experts", 4, (3, 8)),
    Size("num_experts_per_tok", 2, (1,)),
    Size("n_group topk_group", 1),
    Size("first_k_dense_replace", 0, (1,)),
]
OF_SPEECH = [
    Size("conv_dim", [8, 8], ([7, 9],)),
    Size("conv_stride", [2, 2]),
    Size("conv_kernel", [3, 3]),
    Size("num_conv_pos_embeddings num_codevectors_per_group", 4),
    Size("num_conv_pos_embedding_groups num_adapter_layers", 1),
    Size("mask_time_length mask_feature_length", 2),
    Size("num_mel_bins input_feat_per_channel conv_channels feature_projection_input_dim", 8),
    Size("max_source_positions", FRAMES // 2),
]
OF_VISION = [
    Size("image_size", 16),
    Size("patch_size", 4),
    # These are of models that have stages.
    Size("num_stages", 2),
    Size("depths", [1, 1], ([2, 1],)),
    Size("hidden_sizes", [8, 16], ([9, 13],)),
    Size("num_heads", [2, 2]),
    Size("embed_dim", 8),
]
SIZES = [LAYER_COUNT, MODEL_WIDTH, HEAD_COUNT, KEY_HEAD_COUNT, OUTER_WIDTH]
SIZES += [*OF_TEXT, *OF_EXPERTS, *OF_SPEECH, *OF_VISION]


def sizes_in(defaults: dict[str, Any]) -> dict[str, Size]:
    """A key may be a list in one type and a number in another, and then it means something else."""
    return {
        key: size
        for size in SIZES
        for key in size.keys.split()
        if key in defaults and (size.smallest is None or isinstance(size.smallest, list) == is_list(defaults[key]))
    }


def is_list(value: Any) -> bool:
    return isinstance(value, list | tuple)


def small_sizes(defaults: dict[str, Any], drawn: dict[str, Any]) -> dict[str, Any]:
    """The value of each size that the type has, given those that are drawn."""
    sizes = sizes_in(defaults)

    def drawn_value(wanted: Size, otherwise: int) -> int:
        return next((drawn[key] for key, size in sizes.items() if size is wanted and key in drawn), otherwise)

    width = drawn_value(MODEL_WIDTH, WIDTH)
    heads = drawn_value(HEAD_COUNT, HEADS if width % HEADS == 0 else 3)
    following = {HEAD_COUNT.keys: heads, KEY_HEAD_COUNT.keys: heads, OUTER_WIDTH.keys: width}
    values = {key: drawn.get(key, following.get(size.keys, size.smallest)) for key, size in sizes.items()}
    # Latent attention derives the width of a head from its parts.
    if "qk_rope_head_dim" in defaults:
        values.pop("head_dim", None)
    # GPT-Neo lists its layers' kinds of attention, and does not derive them from their number.
    if "attention_types" in defaults:
        kinds = ["global", "local"] * drawn_value(LAYER_COUNT, 1)
        values["attention_types"] = [[kinds[: len(kinds) // 2], 1]]
    return values
