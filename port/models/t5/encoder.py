"""The T5 text encoder.

It computes in f32 at every precision: T5's feed-forward output overflows f16, and a prompt is so short that moving
the weights to the GPU takes longer than using them. Weights stay in the checkpoint's type, which loses nothing.
"""

from dataclasses import replace

import numpy as np

from port.gpu import Array, Tensor
from port.models.t5.config import TextConfig
from port.nn.layers import Linear, RmsNorm
from port.nn.loader import Loader
from port.ops.attention import attention, position_bias
from port.ops.elementwise import multiply


class TextBlock:
    def __init__(self, w: Loader, config: TextConfig) -> None:
        w = w.in_f32()
        self.watch, self.heads = w.watch, config.heads
        self.norm1, self.norm2 = RmsNorm(w.at("norm1")), RmsNorm(w.at("norm2"))
        self.q, self.k, self.v, self.o = (Linear(w.at("attn"), name) for name in "qkvo")
        self.gate, self.fc1, self.fc2 = (Linear(w.at("ffn"), name) for name in ("gate.0", "fc1", "fc2"))
        owner = replace(w, path="blocks.0") if config.shared_positions else w
        self.pos_embedding = owner.vector("pos_embedding.embedding.weight").reshape(-1, config.heads)

    def __call__(self, x: Tensor) -> Tensor:
        # x: f32 [S, width]
        a = self.norm1(x)
        q, k, v = (layer(a).reshape(len(x), self.heads, -1) for layer in (self.q, self.k, self.v))
        attended = attention(q, k, v, bias=position_bias(self.pos_embedding, len(x)), scale=1.0)
        x = self.o(attended.reshape(len(x), -1), residual=x)

        a = self.norm2(x)
        return self.watch(self.fc2(multiply(self.fc1(a), self.gate(a, activation="gelu")), residual=x))


class TextEncoder:
    """Holds nothing on the GPU: each call streams the blocks through it, one at a time."""

    def __init__(self, w: Loader, config: TextConfig) -> None:
        self.w, self.config = w, config

    def __call__(self, ids: Array) -> Tensor:
        """Token ids [S] → f32 [S, width]. The embedding, 2 GB for umT5, is gathered on the host."""
        x = self.w.device.upload(self.w.array("token_embedding.weight")[ids].astype(np.float32))
        for index in range(self.config.layers):
            x = TextBlock(self.w.at(f"blocks.{index}"), self.config)(x)
        return RmsNorm(self.w.at("norm"))(x)
