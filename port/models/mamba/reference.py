"""Mamba-1 and Mamba-2 mixers as plain recurrences, with the weight names of `transformers`."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from port.models.mamba.config import SsmConfig
from port.reference.layers import Linear
from port.reference.library import selective_scan

_NORM_EPS = 1e-5


class MixerState(NamedTuple):
    """What a mixer carries from one piece of its sequences to the next."""

    conv: Tensor  # [sequences, taps - 1, channels]: the last inputs of the convolution, oldest first
    scan: Tensor  # [sequences, heads, head width, states]


class CausalConv1d(nn.Module):
    """A depthwise convolution along the tokens that looks only backwards."""

    def __init__(self, channels: int, taps: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(channels, 1, taps))
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, x: Tensor, past: Tensor) -> tuple[Tensor, Tensor]:
        """x: [sequences, tokens, channels]. Returns the output and the next `past`."""
        tokens = x.shape[1]
        padded = torch.cat([past, x.to(past.dtype)], dim=1)
        taps = self.weight[:, 0].unbind(1)
        return self.bias + sum(tap * padded[:, i : i + tokens] for i, tap in enumerate(taps)), padded[:, tokens:]


class GatedNorm(nn.Module):
    """RMS norm of x·SiLU(gate), each group of channels by itself."""

    def __init__(self, dim: int, groups: int) -> None:
        super().__init__()
        self.groups = groups
        self.weight = nn.Parameter(torch.ones(dim))

    def forward(self, x: Tensor, gate: Tensor) -> Tensor:
        grouped = torch.unflatten(x * functional.silu(gate), -1, (self.groups, -1))
        return functional.rms_norm(grouped, grouped.shape[-1:], eps=_NORM_EPS).flatten(-2) * self.weight


class Mamba1Mixer(nn.Module):
    """Every inner channel is a head of width 1, with a decay for each of its states."""

    def __init__(self, dim: int, state: int, conv: int, expand: int, dt_rank: int) -> None:
        super().__init__()
        inner = expand * dim
        self.in_proj = Linear(dim, 2 * inner, bias=False)
        self.conv1d = CausalConv1d(inner, conv)
        self.x_proj = Linear(inner, dt_rank + 2 * state, bias=False)
        self.dt_proj = Linear(dt_rank, inner)
        self.A_log = nn.Parameter(torch.zeros(inner, state))
        self.D = nn.Parameter(torch.ones(inner))
        self.out_proj = Linear(inner, dim, bias=False)

    def initial_state(self, sequences: int) -> MixerState:
        inner, states = self.A_log.shape
        taps = self.conv1d.weight.shape[2]
        return MixerState(self.D.new_zeros(sequences, taps - 1, inner), self.D.new_zeros(sequences, inner, 1, states))

    def forward(self, x: Tensor, state: MixerState) -> tuple[Tensor, MixerState]:
        """x: [sequences, tokens, dim]. Returns the output and the state after the last token."""
        x, gate = self.in_proj(x).chunk(2, dim=-1)
        x, conv = self.conv1d(x, state.conv)
        x = functional.silu(x)
        states = self.A_log.shape[1]
        dt, b, c = self.x_proj(x).split([self.dt_proj.in_features, states, states], dim=-1)
        a = -self.A_log.exp()
        y, scan = selective_scan(x[..., None], self.dt_proj(dt), a, b[:, :, None], c[:, :, None], state.scan)
        return self.out_proj((y[..., 0] + self.D * x) * functional.silu(gate)), MixerState(conv, scan)


class Mamba2Mixer(nn.Module):
    """One decay a head; B and C are shared by groups of heads."""

    def __init__(self, dim: int, config: SsmConfig) -> None:
        super().__init__()
        self.config = config
        self.inner = config.expand * dim
        self.heads = self.inner // config.head_dim
        self.shared = config.groups * config.state
        self.in_proj = Linear(dim, 2 * self.inner + 2 * self.shared + self.heads, bias=False)
        self.conv1d = CausalConv1d(self.inner + 2 * self.shared, config.conv)
        self.dt_bias = nn.Parameter(torch.zeros(self.heads))
        self.A_log = nn.Parameter(torch.zeros(self.heads))
        self.D = nn.Parameter(torch.ones(self.heads))
        self.norm = GatedNorm(self.inner, config.groups)
        self.out_proj = Linear(self.inner, dim, bias=False)

    def initial_state(self, sequences: int) -> MixerState:
        return MixerState(
            self.D.new_zeros(sequences, self.config.conv - 1, self.inner + 2 * self.shared),
            self.D.new_zeros(sequences, self.heads, self.config.head_dim, self.config.state),
        )

    def forward(self, x: Tensor, state: MixerState) -> tuple[Tensor, MixerState]:
        """x: [sequences, tokens, dim]. Returns the output and the state after the last token."""
        gate, xbc, dt = self.in_proj(x).split([self.inner, self.inner + 2 * self.shared, self.heads], dim=-1)
        xbc, conv = self.conv1d(xbc, state.conv)
        x, b, c = torch.split(functional.silu(xbc), [self.inner, self.shared, self.shared], dim=-1)
        x = torch.unflatten(x, -1, (self.heads, -1))
        b, c = (torch.unflatten(shared, -1, (self.config.groups, -1)) for shared in (b, c))
        y, scan = selective_scan(x, dt + self.dt_bias, -self.A_log.exp()[:, None], b, c, state.scan)
        y = (y + self.D[:, None] * x).flatten(-2)
        return self.out_proj(self.norm(y, gate)), MixerState(conv, scan)


def mixer(x: Tensor, conv: Tensor, scan: Tensor, groups: int | None, **weights: Tensor) -> dict[str, Tensor]:
    """Mamba-2 with that many groups, or else Mamba-1, from the states `conv` and `scan`."""
    dim, taps, (_, heads, width, states) = x.shape[-1], conv.shape[1] + 1, scan.shape
    expand = heads * width // dim
    module: nn.Module = (
        Mamba2Mixer(dim, SsmConfig(states, groups, width, taps, expand))
        if groups
        else Mamba1Mixer(dim, states, taps, expand, dt_rank=weights["dt_proj.weight"].shape[1])
    )
    y, after = functional_call(module, weights, (x, MixerState(conv, scan)), strict=True)
    return {"y": y, "conv": after.conv, "scan": after.scan}
