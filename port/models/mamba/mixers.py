"""The Mamba-1 and Mamba-2 mixers, with the weight names of `transformers`. Sizes come from the weights' shapes."""

from dataclasses import dataclass

import numpy as np

from port.gpu import Tensor
from port.nn.layers import Linear
from port.nn.loader import Loader
from port.ops.linear import linear
from port.ops.ssm import selective_scan
from port.ops.ssm_mixer import causal_conv, gated
from port.ops.ssm_views import View


@dataclass
class MixerState:
    """What a mixer carries from one piece of its sequences to the next, in f32. A commit replaces both tensors."""

    conv: Tensor  # [sequences, taps - 1, channels]: the last inputs of the convolution, oldest first
    scan: Tensor  # [sequences, heads, head width, states]

    def tensors(self) -> dict[str, Tensor]:
        return {"conv": self.conv, "scan": self.scan}


class _Mixer:
    """What the two kinds share. Between the projections everything is f32."""

    def __init__(self, w: Loader, states: int) -> None:
        self.device, self.dtype = w.device, w.dtype
        self.in_proj, self.out_proj = Linear(w, "in_proj"), Linear(w, "out_proj")
        self.conv_weight = w.vector("conv1d.weight").reshape(len(w.array("conv1d.weight")), -1)
        self.conv_bias = w.vector("conv1d.bias") if w.has("conv1d.bias") else None
        self.inner, self.heads, self.states = w.array("out_proj.weight").shape[1], len(w.array("D")), states
        self.a = w.device.upload(-np.exp(w.array("A_log").astype(np.float32)).reshape(self.heads, -1))
        self.skip = w.device.upload(np.repeat(w.array("D").astype(np.float32), self.inner // self.heads))

    def initial_state(self, sequences: int) -> MixerState:
        channels, taps = self.conv_weight.shape
        shapes = (sequences, taps - 1, channels), (sequences, self.heads, self.inner // self.heads, self.states)
        return MixerState(*(self.device.upload(np.zeros(shape, np.float32)) for shape in shapes))

    def __call__(
        self,
        x: Tensor,
        state: MixerState,
        *,
        commit: bool = True,
        token_major: bool = False,
        gate: Tensor | None = None,
        residual: Tensor | None = None,
    ) -> Tensor:
        """residual + gate ⊙ mixer(x), in f32. With `commit`, `state` moves on to after the last token.

        x: [sequences, tokens, D] or, with `token_major`, [tokens, sequences, D].
        """
        mixed, after = self._mix(View.of(self.in_proj(x, dtype="f32"), token_major), state, token_major)
        if commit:
            state.conv, state.scan = after.conv, after.scan
        return self.out_proj(mixed, gate=gate, residual=residual, dtype="f32")

    def _mix(self, projected: View, state: MixerState, token_major: bool) -> tuple[Tensor, MixerState]:
        raise NotImplementedError


class Mamba1Mixer(_Mixer):
    """Every inner channel is a head of width 1, with a decay for each of its states."""

    def __init__(self, w: Loader) -> None:
        super().__init__(w, states=w.array("A_log").shape[1])
        x_proj = w.array("x_proj.weight")
        self.to_dt, self.to_bc = w.operand(x_proj[: -2 * self.states]), w.operand(x_proj[-2 * self.states :])
        self.dt_proj = Linear(w, "dt_proj")

    def _mix(self, projected: View, state: MixerState, token_major: bool) -> tuple[Tensor, MixerState]:
        x, z = projected.split(self.inner, self.inner)
        x, conv = causal_conv(x, state.conv, self.conv_weight, self.conv_bias)
        dt = View.of(self.dt_proj(linear(x.tensor, self.to_dt)), token_major)
        b, c = View.of(linear(x.tensor, self.to_bc), token_major).split(self.states, self.states)
        y, scan = selective_scan(x, dt, self.a, b.grouped(1), c.grouped(1), state.scan)
        return gated(y.tensor, x, z, self.skip, self.dtype), MixerState(conv, scan)


class Mamba2Mixer(_Mixer):
    """One decay a head; B and C are shared by each of `groups` groups of heads, which are also normalised alone."""

    def __init__(self, w: Loader, groups: int) -> None:
        shared = (len(w.array("conv1d.weight")) - len(w.array("norm.weight"))) // 2
        super().__init__(w, states=shared // groups)
        self.groups = groups
        self.dt_bias, self.norm = w.vector("dt_bias"), w.vector("norm.weight")

    def _mix(self, projected: View, state: MixerState, token_major: bool) -> tuple[Tensor, MixerState]:
        shared = self.groups * self.states
        z, xbc, dt = projected.split(self.inner, self.inner + 2 * shared, self.heads)
        xbc, conv = causal_conv(xbc, state.conv, self.conv_weight, self.conv_bias)
        x, b, c = xbc.split(self.inner, shared, shared)
        b, c = b.grouped(self.groups), c.grouped(self.groups)
        y, scan = selective_scan(x, dt, self.a, b, c, state.scan, dt_bias=self.dt_bias)
        return gated(y.tensor, x, z, self.skip, self.dtype, self.norm, self.groups), MixerState(conv, scan)
