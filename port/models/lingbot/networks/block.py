"""One block of the DiT."""

from collections.abc import Callable

from port.gpu import Tensor
from port.models.lingbot.config import DiTConfig
from port.models.lingbot.networks.attention import CrossAttention, SelfAttention, TextKV
from port.models.lingbot.networks.cache import KVCache
from port.models.lingbot.networks.quantized import QuantizedSelfAttention
from port.models.mamba.mixers import Mamba2Mixer, MixerState
from port.nn.layers import Linear, Mlp
from port.nn.loader import Loader
from port.ops.elementwise import add
from port.ops.linear import linear
from port.ops.norm import film_layer_norm, modulated_norm
from port.ops.quantize import Operand
from port.ops.rope import Positions

Memory = KVCache | MixerState


class CameraInjector:
    """A block's `cam_*` layers. They depend on neither the timestep nor x, so they run once a chunk."""

    def __init__(self, w: Loader) -> None:
        self.injector = Mlp(w, "silu", "cam_injector_layer1", "cam_injector_layer2", quantizable=True)
        self.scale_shift = Linear(w, "cam_scale_layer", "cam_shift_layer", quantizable=True)

    def __call__(self, camera: Tensor) -> Tensor:
        """[L, D] → each token's scale, then shift: [L, 2D]."""
        return self.prepare(camera)()

    def prepare(self, camera: Tensor) -> Callable[[], Tensor]:
        """The same for each pass of a chunk. If quantised, only the last product's input is kept: far fewer bytes."""
        last, dtype = self.scale_shift, camera.dtype
        x = last.operand(self.injector(camera, residual=camera))
        if not isinstance(x, Tensor):
            return lambda: linear(x, last.weight, last.bias, dtype=dtype)
        film = last(x)
        return lambda: film


class Block:
    """For a chunk of L tokens of width D. The residual stream is f32; the operands of products are `dtype`."""

    def __init__(self, w: Loader, config: DiTConfig) -> None:
        self.watch, self.dtype = w.watch, w.dtype
        self.modulation = w.vector("modulation").reshape(6, config.dim)
        self.ssm = Mamba2Mixer(w.at("ssm"), config.ssm.groups) if config.ssm and w.has("ssm.A_log") else None
        if self.ssm is None:
            self.self_attn = (QuantizedSelfAttention if w.numerics.cache == "i8" else SelfAttention)(w.at("self_attn"))
        self.camera = CameraInjector(w)
        self.norm3 = w.vector("norm3.weight"), w.vector("norm3.bias")
        self.cross_attn = CrossAttention(w.at("cross_attn"))
        self.ffn = Mlp(w.at("ffn"), "gelu", quantizable=True)

    def new_memory(self, frame_tokens: int, slots: int, sink: int) -> Memory:
        if self.ssm:
            return self.ssm.initial_state(frame_tokens)
        return self.self_attn.new_memory(frame_tokens, slots, sink)

    def modulate(self, e0: Tensor) -> Tensor:
        """shift₁, scale₁, gate₁, shift₂, scale₂, gate₂ at one timestep: f32 [6, D]."""
        return add(self.modulation, e0)

    def __call__(
        self,
        x: Tensor,
        time: Tensor,
        film: Tensor,
        text: TextKV,
        positions: Positions,
        past: Memory,
        clean: bool = False,
    ) -> Tensor:
        # x: f32 [L, D]   time: from `modulate`   film: from `camera`   clean: this is the chunk's last pass
        shift1, scale1, gate1, shift2, scale2, gate2 = (time[row] for row in range(6))

        a = self._norm1(x, scale1, shift1)
        x = self._mix(a, positions, past, clean, gate1, x)

        x, a = film_layer_norm(x, film, *self.norm3, self.dtype, self.cross_attn.q.balance)
        x = self.cross_attn(a, text, residual=x)

        a = modulated_norm(x, scale2, shift2, self.dtype, self.ffn.first.balance)
        return self.watch(self.ffn(a, gate=gate2, residual=x))

    def remember(self, x: Tensor, time: Tensor, positions: Positions, past: Memory) -> None:
        """The clean pass of the last block, whose output nothing reads."""
        a = self._norm1(x, time[1], time[0])
        if isinstance(past, KVCache):
            self.self_attn.remember(a, positions, past)
        else:
            self._mix(a, positions, past, True, time[2], x)

    def _norm1(self, x: Tensor, scale: Tensor, shift: Tensor) -> Operand:
        return modulated_norm(x, scale, shift, self.dtype, None if self.ssm else self.self_attn.qkv.balance)

    def _mix(self, a: Operand, positions: Positions, past: Memory, clean: bool, gate: Tensor, x: Tensor) -> Tensor:
        """x + gate ⊙ self-attention over the cache or, in a hybrid block, a scan along time at each token position."""
        if isinstance(past, KVCache):
            return self.self_attn(a, positions, past, gate=gate, residual=x)
        assert self.ssm is not None and isinstance(a, Tensor)
        frames = a.reshape(positions.grid[0], -1, a.shape[1])
        residual = x.reshape(*frames.shape)
        return self.ssm(frames, past, commit=clean, token_major=True, gate=gate, residual=residual).reshape(*x.shape)
