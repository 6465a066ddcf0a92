"""Trains the DiT by flow matching on the sampler's four timesteps, each chunk given a noisy or self-made past."""

from pathlib import Path

import torch
from torch import Tensor, nn

from port.models.lingbot.reference.block import CrossAttention
from port.models.lingbot.reference.dit import DiT
from port.models.mamba.reference import Mamba2Mixer
from training.batched_dit import STEPS, BatchedDit
from training.design import CHUNK, HEIGHT, LOOKS, MODEL, WIDTH
from training.optimizer import Optimizer
from training.pool import FRAMES, Batch, Pool
from training.prompts import encode
from training.stage import Clock, Stage, products_type, save, train

_GAINS = {
    "self_attn.o": 0.2,
    "cross_attn.o": 0.2,
    "out_proj": 0.2,
    "ffn.2": 0.2,
    "cam_scale_layer": 0.02,
    "cam_shift_layer": 0.2,
    "time_projection.1": 0.05,
    "head.head": 0.05,
}
_FOR_ADAM = ("embedding.weight", "ray_embedding", "head.head.weight", "conv1d.weight", "modulation")
_FIGURES = "flow's RMS error by step {:.3f} {:.3f} {:.3f} {:.3f}"


def new_dit(basis: Tensor) -> DiT:
    """Branches start small and gates open. The scan's memory starts far shorter than a training sequence."""
    dit = DiT(MODEL.dit)
    with torch.no_grad():
        for name, layer in dit.named_modules():
            if isinstance(layer, nn.Linear | nn.Conv3d):
                gain = next((gain for suffix, gain in _GAINS.items() if name.endswith(suffix)), 1)
                layer.weight.normal_(0, gain * layer.weight[0].numel() ** -0.5)
                if layer.bias is not None:
                    layer.bias.zero_()
            if isinstance(layer, Mamba2Mixer):
                layer.conv1d.weight.normal_(0, 0.6)
                layer.A_log.uniform_(0, 1.2)
        for name, table in dit.blocks.named_parameters():
            if name.endswith("modulation"):
                table[0, 2::3] = 1
        _attend_to_looks(dit)
        dit.patch_embedding_wancamctrl.weight.copy_(0.3 * torch.randn(MODEL.dit.dim, len(basis)) @ basis.cpu())
    return dit


def _attend_to_looks(dit: DiT) -> None:
    """Points the queries at words that name a look, which 500 rows of padding would otherwise drown."""
    for layer in (dit.text_embedding[0], dit.text_embedding[2]):
        layer.get_parameter("bias").normal_(0, 0.4)
    words = torch.stack([text[0] for text in encode(list(LOOKS))])
    rows = dit.text_embedding(torch.cat([words, torch.zeros_like(words[:1])]))
    for attention in dit.modules():
        if isinstance(attention, CrossAttention):
            keys = attention.norm_k(attention.k(rows))
            towards = keys[:-1].mean(0) - keys[-1]
            attention.q.bias.copy_(2 * towards / towards.square().mean().sqrt())


def train_dit(dit: DiT, basis: Tensor, pool: Pool, stage: Stage, clock: Clock, path: Path) -> None:
    model = BatchedDit(dit, basis, FRAMES, (HEIGHT // 16, WIDTH // 16), products_type(basis.device))
    learnt = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    hidden = [name for name, weight in learnt.items() if weight.ndim == 2 and not name.endswith(_FOR_ADAM)]
    optimizer = Optimizer([learnt.pop(name) for name in hidden], list(learnt.values()), decay=0.1)
    sigmas = basis.new_tensor([step.sigma_x0 for step in STEPS])

    def step(*tensors: Tensor) -> tuple[Tensor, Tensor]:
        batch = Batch(*tensors)
        flow = model(batch.history, batch.noisy, batch.condition, batch.rays, batch.text, batch.steps)
        square = (flow - batch.flow).square().unflatten(2, (CHUNK, -1)).mean((3, 4))
        # The root keeps frames that cannot be foreseen from drowning those that can.
        optimizer.minimise(((square + 1e-3).sqrt().mean(2) * (1 - 0.7 * batch.blind)).mean())
        with torch.no_grad():
            counted = (batch.steps[..., None] == torch.arange(len(STEPS), device=flow.device)) & ~batch.blind[..., None]
            errors = (square.sqrt().mean(2, keepdim=True) * counted).sum((0, 1)) / counted.sum((0, 1)).clamp(min=1)
            return errors, batch.noisy - sigmas[batch.steps][..., None, None] * flow

    def keep() -> None:
        save(model.reference(), path)

    train(stage, clock, optimizer, step, lambda: pool.draw(stage.batch), keep, _FIGURES, pool.remember)
