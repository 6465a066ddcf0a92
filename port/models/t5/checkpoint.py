"""A T5 encoder's tensors: their names here and in `transformers` and llama.cpp, their shapes and sizes."""

from port.checkpoint.components import Component, Stated
from port.checkpoint.names import Naming, Rules
from port.checkpoint.shapes import Shapes, common_size, count_blocks, first_tensors, under
from port.checkpoint.weights import Entries
from port.errors import CheckpointError
from port.models.t5.config import TextConfig

POSITION_BUCKETS = 32

_RULES: Rules = {
    r"^(shared|encoder\.embed_tokens|token_embd)\.": "token_embedding.",
    r"^(encoder\.final_layer_norm|enc\.output_norm)\.": "norm.",
    r"^(encoder\.block|enc\.blk)\.": "blocks.",
    r"\.(layer\.0\.SelfAttention\.relative_attention_bias|attn_rel_b)\.": ".pos_embedding.embedding.",
    r"\.(?:layer\.0\.SelfAttention\.|attn_)([qkvo])\.": r".attn.\1.",
    r"\.(layer\.0\.layer_norm|attn_norm)\.": ".norm1.",
    r"\.(layer\.1\.layer_norm|ffn_norm)\.": ".norm2.",
    r"\.(layer\.1\.DenseReluDense\.wi_0|ffn_gate)\.": ".ffn.gate.0.",
    r"\.(layer\.1\.DenseReluDense\.wi(_1)?|ffn_up)\.": ".ffn.fc1.",
    r"\.(layer\.1\.DenseReluDense\.wo|ffn_down)\.": ".ffn.fc2.",
}
_NAMING = Naming(
    anchor=r"blocks\.\d|encoder\.block\.|enc\.blk\.",
    rules=_RULES,
    # A whole T5 has a decoder, and ComfyUI's files carry the tokenizer as a tensor.
    unused=r"decoder\.|dec\.|lm_head\.|output\.weight$|spiece_model$",
)


def text_shapes(config: TextConfig) -> Shapes:
    shapes: Shapes = {"token_embedding.weight": (config.vocab, config.dim)}
    for index in range(config.layers):
        shapes |= under(f"blocks.{index}", _block(config, has_positions=index == 0 or not config.shared_positions))
    return shapes | {"norm.weight": (config.dim,)}


def _block(config: TextConfig, has_positions: bool) -> Shapes:
    dim, inner = config.dim, config.heads * config.head_dim
    return {
        "norm1.weight": (dim,),
        **{f"attn.{letter}.weight": (inner, dim) for letter in "qkv"},
        "attn.o.weight": (dim, inner),
        "norm2.weight": (dim,),
        "ffn.gate.0.weight": (config.ffn_dim, dim),
        "ffn.fc1.weight": (config.ffn_dim, dim),
        "ffn.fc2.weight": (dim, config.ffn_dim),
        **({"pos_embedding.embedding.weight": (POSITION_BUCKETS, config.heads)} if has_positions else {}),
    }


def _sizes(entries: Entries, where: object, stated: Stated) -> TextConfig:
    _require_gated_t5(entries, where)
    table = r"blocks\.\d+\.pos_embedding\.embedding\.weight"
    heads = common_size(entries, where, table, "blocks.0.pos_embedding.embedding.weight", axis=1)
    inner = common_size(entries, where, r"blocks\.\d+\.attn\.[qkv]\.weight", "blocks.0.attn.q.weight")
    layers = count_blocks(entries, where)
    one_table = sum(".pos_embedding." in name for name in entries) == 1
    return TextConfig(
        vocab=common_size(entries, where, r"token_embedding\.weight", "token_embedding.weight"),
        dim=common_size(entries, where, r".*norm\d?\.weight", "norm.weight"),
        heads=heads,
        head_dim=max(1, inner // heads),
        ffn_dim=common_size(entries, where, r"blocks\.\d+\.ffn\.(fc1|gate\.0)\.weight", "blocks.0.ffn.fc1.weight"),
        layers=layers,
        shared_positions=one_table if layers > 1 else stated.get("shared_positions") is True,
    )


def _require_gated_t5(entries: Entries, where: object) -> None:
    if not any(".pos_embedding." in name or ".ffn.fc1." in name for name in entries):
        raise CheckpointError(
            f"{where} is not a T5 encoder: {first_tensors(entries)}. Use the model's own text encoder."
        )
    if not any(".ffn.gate." in name for name in entries):
        raise CheckpointError(
            f"{where} is a T5 of the first kind, whose feed-forward layers have no gate; umT5 and T5 v1.1 have one. "
            "Use the model's own text encoder."
        )


T5_ENCODER = Component(
    kind="t5-encoder",
    title="text encoder",
    naming=_NAMING,
    sizes=_sizes,
    shapes=text_shapes,
    folders=("text_encoder", "text_encoders"),
    file_pattern=r"(?<![a-z])(um|m)?t5|^text|text.?enc",
)
