"""What turns the DiT's inputs into tokens, and its tokens back into a flow."""

import numpy as np

from port.gpu import Tensor
from port.models.lingbot.config import TEXT_ROWS
from port.models.wan_vae.config import LATENT_CHANNELS
from port.nn.layers import Linear, Mlp
from port.nn.loader import Loader
from port.ops.elementwise import activate, add, convert, permute
from port.ops.linear import linear
from port.ops.norm import layer_norm

_TIME_FEATURES = 256


class PatchEmbedding:
    """The 1×2×2 convolution as two products, since the condition's share is the same in all of a chunk's calls."""

    def __init__(self, w: Loader) -> None:
        weight = w.array("weight")
        self.noisy_weight = w.operand(weight[:, :LATENT_CHANNELS].reshape(len(weight), -1))
        self.condition_weight = w.operand(weight[:, LATENT_CHANNELS:].reshape(len(weight), -1))
        self.bias, self.numerics = w.vector("bias"), w.numerics

    def _patches(self, x: Tensor) -> Tensor:
        channels, frames, height, width = x.shape
        cells = x.reshape(channels, frames, height // 2, 2, width // 2, 2)
        return permute(cells, (1, 2, 4, 0, 3, 5), self.numerics.operands).reshape(-1, 4 * channels)

    def condition(self, condition: Tensor) -> Tensor:
        """[20, C, h, w] → its share of the tokens, with the bias: f32 [L, D]."""
        return linear(self._patches(condition), self.condition_weight, self.bias, dtype=self.numerics.activations)

    def __call__(self, noisy: Tensor, condition_share: Tensor) -> Tensor:
        """[16, C, h, w] → f32 [L, D]."""
        return linear(self._patches(noisy), self.noisy_weight, residual=condition_share)


class CameraEmbedding:
    """Built from the DiT's root."""

    def __init__(self, w: Loader) -> None:
        self.patch_embedding_wancamctrl = Linear(w, "patch_embedding_wancamctrl")
        self.hidden = Mlp(w, "silu", "c2ws_hidden_states_layer1", "c2ws_hidden_states_layer2")

    def __call__(self, rays: Tensor) -> Tensor:
        """[L, 1536] → [L, D]."""
        patches = self.patch_embedding_wancamctrl(rays)
        return self.hidden(patches, residual=patches)


class TimeEmbedding:
    """Built from the DiT's root. It has one row to compute, so it is f32 at every precision."""

    def __init__(self, w: Loader) -> None:
        w = w.in_f32()
        self.device = w.device
        self.time_embedding = Mlp(w.at("time_embedding"), "silu")
        self.time_projection = Linear(w.at("time_projection.1"))

    def __call__(self, timestep: int) -> tuple[Tensor, Tensor]:
        """e [D] and e0 [6, D]. The sinusoids are tabulated in float64, which WGSL lacks."""
        angles = timestep * 10000.0 ** (-np.arange(_TIME_FEATURES // 2) / (_TIME_FEATURES // 2))
        e = self.time_embedding(self.device.upload(np.concatenate([np.cos(angles), np.sin(angles)]).astype(np.float32)))
        return e, self.time_projection(activate(e, "silu")).reshape(6, -1)


class TextEmbedding:
    def __init__(self, w: Loader) -> None:
        self.mlp, self.dtype = Mlp(w, "gelu"), w.dtype

    def __call__(self, encoded: Tensor) -> Tensor:
        """[S, text width] → [min(S + 1, 512), D]. The padded rows are all equal, so only the first is computed."""
        device, (rows, width) = encoded.device, encoded.shape
        padded = device.empty((min(rows + 1, TEXT_ROWS), width), self.dtype)
        convert(encoded, padded[:rows])
        if rows < TEXT_ROWS:
            convert(device.upload(np.zeros(width, np.float32)), padded[rows])
        return self.mlp(padded)


class Head:
    def __init__(self, w: Loader) -> None:
        self.watch, self.numerics = w.watch, w.numerics
        self.modulation = w.vector("modulation").reshape(2, -1)
        self.head = Linear(w, "head")

    def modulate(self, e: Tensor) -> Tensor:
        """shift and scale at one timestep: f32 [2, D]."""
        return add(self.modulation, e)

    def __call__(self, x: Tensor, time: Tensor) -> Tensor:
        """f32 [L, D] → f32 [L, 64]."""
        normed = layer_norm(x, time[1], time[0], modulate=True, dtype=self.numerics.operands)
        return self.watch(self.head(normed, dtype=self.numerics.sums))


def unpatchify(tokens: Tensor, grid: tuple[int, int, int]) -> Tensor:
    """The head's [L, 64], whose channel comes last, as [16, C, h, w]."""
    frames, rows, columns = grid
    cells = permute(tokens.reshape(frames, rows, columns, 2, 2, LATENT_CHANNELS), (5, 0, 1, 3, 2, 4))
    return cells.reshape(LATENT_CHANNELS, frames, 2 * rows, 2 * columns)
