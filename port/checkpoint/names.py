"""Turns the tensor names of other tools (wrappers, `diffusers`, `transformers`, GGUF) into upstream's."""

import re
from collections import Counter
from collections.abc import Callable

import numpy as np

from port.checkpoint.fp8 import join_scales
from port.checkpoint.weights import Entries
from port.errors import CheckpointError

Rules = dict[str, str | Callable[[re.Match[str]], str]]

# Most of a network's names start like this. Whatever stands before it, in most of them, is a wrapper's prefix.
_ANCHORS = {"dit": r"blocks\.\d", "text": r"blocks\.\d|encoder\.block\.|enc\.blk\.", "vae": r"encoder\.|decoder\."}
_WRAPPERS = r"\b(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\."

# A whole T5 has a decoder, and ComfyUI's files carry the tokenizer as a tensor.
_NOT_THE_ENCODER = r"decoder\.|dec\.|lm_head\.|output\.weight$|spiece_model$"

_TEXT: Rules = {
    r"^(shared|encoder\.embed_tokens|token_embd)\.": "token_embedding.",
    r"^(encoder\.final_layer_norm|enc\.output_norm)\.": "norm.",
    r"^(encoder\.block|enc\.blk)\.": "blocks.",
    r"\.(layer\.0\.SelfAttention\.relative_attention_bias|attn_rel_b)\.": ".pos_embedding.embedding.",
    r"\.(?:layer\.0\.SelfAttention\.|attn_)([qkvo])\.": r".attn.\1.",
    r"\.(layer\.0\.layer_norm|attn_norm)\.": ".norm1.",
    r"\.(layer\.1\.layer_norm|ffn_norm)\.": ".norm2.",
    r"\.(layer\.1\.DenseReluDense\.wi_0|ffn_gate)\.": ".ffn.gate.0.",
    r"\.(layer\.1\.DenseReluDense\.wi_1|ffn_up)\.": ".ffn.fc1.",
    r"\.(layer\.1\.DenseReluDense\.wo|ffn_down)\.": ".ffn.fc2.",
}
_RESIDUAL = {"norm1": 0, "conv1": 2, "norm2": 3, "conv2": 6}
_VAE: Rules = {
    r"\.down_blocks\.": ".downsamples.",
    r"\.up_blocks\.([0-9])\.resnets\.([0-2])\.": lambda match: f".upsamples.{4 * int(match[1]) + int(match[2])}.",
    r"\.up_blocks\.([0-9])\.upsamplers\.0\.": lambda match: f".upsamples.{4 * int(match[1]) + 3}.",
    r"\.mid_block\.resnets\.([01])\.": lambda match: f".middle.{2 * int(match[1])}.",
    r"\.mid_block\.attentions\.0\.": ".middle.1.",
    r"(?<=\d)\.((norm|conv)[12])\.": lambda match: f".residual.{_RESIDUAL[match[1]]}.",
    r"\.conv_shortcut\.": ".shortcut.",
    r"\.conv_in\.": ".conv1.",
    r"\.norm_out\.": ".head.0.",
    r"\.conv_out\.": ".head.2.",
    r"^quant_conv\.": "conv1.",
    r"^post_quant_conv\.": "conv2.",
}
_RULES: dict[str, Rules] = {"dit": {}, "text": _TEXT, "vae": _VAE}


def upstream_names(part: str, stored: Entries) -> Entries:
    """The tensors of "dit", "text" or "vae" under upstream's names. A name that no rule knows stays as it is."""
    prefix = _prefix(part, stored)
    entries: Entries = {}
    for original, entry in stored.items():
        name = re.sub(_WRAPPERS, "", original.removeprefix(prefix))
        if part == "text" and re.match(_NOT_THE_ENCODER, name):
            continue
        for pattern, replacement in _RULES[part].items():
            name = re.sub(pattern, replacement, name)
        if name in entries and not _same_bytes(entries[name].load(), entry.load()):  # tied embeddings are the same
            raise CheckpointError(
                f"{entry.origin} holds two different tensors for {name}, one of them {original}. Remove one."
            )
        entries[name] = entry
    return join_scales(entries)


def _prefix(part: str, stored: Entries) -> str:
    matches = (re.match(rf"(|.*?\.)(?:{_ANCHORS[part]})", name) for name in stored)
    prefixes = Counter(match[1] for match in matches if match)
    return prefixes.most_common(1)[0][0] if prefixes else ""


def _same_bytes(first: np.ndarray, second: np.ndarray) -> bool:
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    rows = zip(np.atleast_2d(first), np.atleast_2d(second), strict=True)  # by row: an embedding is gigabytes
    return all(one.tobytes() == other.tobytes() for one, other in rows)
