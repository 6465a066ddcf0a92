"""The stages of LingBot-World: each part by itself, then the chains."""

from port.models.lingbot.stages import attention, blocks, chains, embeddings, ssm, text, vae
from port.models.lingbot.stages.passes import PASS
from port.verify.patterns import with_contents
from port.verify.stage import AnyStage, ModelStage

_SELF_ATTENTION = ["blocks.#.self_attn", "blocks.#.self_attn.*", *PASS]
_MEMORY = ["blocks.#.self_attn.attend", "blocks.#.ssm"]
_FORWARD = ["head", "dit", "blocks.#", "patch_embedding_wancamctrl", *_MEMORY, *PASS]

STAGES: list[AnyStage] = [
    ModelStage("plucker", ["plucker"], embeddings.plucker),
    ModelStage("camera-patch", ["patch_embedding_wancamctrl", "c2ws_hidden_states_layer?"], embeddings.camera_patch),
    ModelStage("patch-embed", ["patch_embedding"], embeddings.patch_embed),
    ModelStage("time-embed", with_contents(["time_embedding", "time_projection"]), embeddings.time_embed),
    ModelStage("text-encoder", ["text", "text.*"], text.text_encoder),
    ModelStage("norm", ["blocks.#.norm?", "blocks.#.modulate?", "blocks.#.cross_attn.norm_?", *PASS], blocks.norm),
    ModelStage("rope", ["blocks.#.self_attn.rope_q", *_SELF_ATTENTION], attention.rope),
    ModelStage("attention", _SELF_ATTENTION, attention.attention),
    ModelStage("ssm-block", with_contents(["blocks.#.ssm"]), ssm.ssm),
    ModelStage("cross-attention", with_contents(["blocks.#.cross_attn", "text_embedding"]), blocks.cross_attention),
    ModelStage("camera-inject", ["blocks.#.cam_*", "blocks.#"], blocks.camera_inject),
    ModelStage("ffn", with_contents(["blocks.#.ffn"]), blocks.ffn),
    ModelStage("block", [*with_contents(["blocks.#"]), *PASS], blocks.block),
    ModelStage("head", ["head", "head.*", "dit", *PASS], embeddings.head),
    ModelStage("sampler", ["sampler"], embeddings.sampler),
    ModelStage("vae-encode", ["vae.enc*", "vae.conv1"], vae.encode),
    ModelStage("vae-decode", ["vae.dec*", "vae.conv2"], vae.decode),
    ModelStage("forward", _FORWARD, chains.forward, chain=True),
    ModelStage("rollout", ["rollout"], chains.rollout, chain=True),
]
