"""LingBot-World's block twice, with the same seeded weights and inputs: compiled, and as ported by hand."""

import math

import numpy as np
import torch
from torch import Tensor, nn

import port
from examples.models import seeded
from port.gpu.recording import Recording
from port.models.lingbot.config import HEAD_DIM, TEXT_ROWS, DiTConfig
from port.models.lingbot.networks.block import Block
from port.models.lingbot.reference import block as reference
from port.models.lingbot.reference.cache import BlockCache, KVCache, TextCache
from port.nn.loader import Loader
from port.numerics import Numerics
from port.ops.rope import Positions

SINK, WINDOW, FIRST_FRAME = 6, 18, 20  # latent frames


def relative_error(got: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(got - expected) / np.linalg.norm(expected))


class SteadyBlock(nn.Module):
    """One pass over a full cache, which is its state. As in the hand port, the prompt's keys are computed ahead."""

    def __init__(self, config: DiTConfig, grid: tuple[int, int, int]) -> None:
        super().__init__()
        self.block, self.text = reference.Block(config, 0), torch.randn(TEXT_ROWS, config.dim)
        self.place = reference.Place.at(FIRST_FRAME, grid, False, like=self.text)
        self.keys, self.values = (torch.randn(WINDOW, grid[1] * grid[2], config.heads, HEAD_DIM) for _ in range(2))

    def forward(self, x: Tensor, time: Tensor, camera: Tensor) -> Tensor:
        cache = BlockCache(KVCache(self.keys, self.values, SINK), TextCache())
        return self.block(x, time, camera, self.text, self.place, cache)


class Blocks:
    """Both run the camera's four products in every pass. A real run of the hand port does so once a chunk."""

    def __init__(self, device: port.Device, tiny: bool, torch_device: str) -> None:
        config, grid = (
            (DiTConfig(128, 256, 1, 32), (4, 2, 3)) if tiny else (DiTConfig(1536, 8960, 1, 4096), (4, 29, 52))
        )
        with torch.device(torch_device):
            model = seeded(SteadyBlock, config, grid)
            x, camera = torch.randn(2, math.prod(grid), config.dim)
            inputs = x, torch.randn(6, config.dim) / 4, camera
        self.program, self._device = port.compile(model, inputs, device=device), device

        weights = {name: weight.cpu().numpy() for name, weight in model.block.state_dict().items()}
        loader = Loader(device, weights, Numerics.of("f16", device.f16))
        block, (x, time, camera) = Block(loader, config), (tensor.cpu().numpy() for tensor in inputs)
        x, time, camera = device.upload(x), device.upload(time), loader.operand(camera)
        text, past = (
            block.cross_attn.read(loader.operand(model.text.cpu().numpy())),
            block.new_memory(grid[1] * grid[2], WINDOW, SINK),
        )
        for kept, values in ((past.k, model.keys), (past.v, model.values)):
            device.copy(loader.operand(values.flatten(0, 1).cpu().numpy()), kept)
        positions, self._result = Positions.of(device, FIRST_FRAME, grid), device.empty(x.shape, "f32")

        def work() -> None:
            device.copy(block(x, block.modulate(time), block.camera(camera), text, positions, past), self._result)

        self._recording = Recording(device, work, FIRST_FRAME)

    def by_hand(self) -> None:
        self._recording.replay(FIRST_FRAME)
        self._device.synchronize()

    def difference(self) -> float:
        return relative_error(self.program(**self.program.example()).numpy(), self._result.numpy())
