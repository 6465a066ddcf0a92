"""Muon for the hidden matrices and Adam for the rest, in few enough kernels that a small model's step stays short.

Unlike `torch.optim.Muon`, it orthogonalises many matrices at once, and its whole step fits in a CUDA graph.
"""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

_MOMENTUM, _ADAM_BETAS = 0.95, (0.9, 0.99)
_LONG_SIDES = (256, 1024)  # matrices are padded with zeros to the largest of their class


class Optimizer:
    """`rate` is the learning rate of both; only the matrices decay."""

    def __init__(self, matrices: Sequence[Tensor], others: Sequence[Tensor], decay: float) -> None:
        self.matrices, self.parameters, self.decay = list(matrices), [*matrices, *others], decay
        like = matrices[0].detach()
        self.rate, self.count, self.skipped = (like.new_zeros(()) for _ in range(3))
        self.momentum = like.new_zeros(sum(matrix.numel() for matrix in matrices))
        self.mean, self.square = (like.new_zeros(sum(other.numel() for other in others)) for _ in range(2))
        stacks, back, gain = _plan(matrices)
        self.stacks = [stack.to(like.device) for stack in stacks]
        self.back, self.gain = back.to(like.device), gain.to(like.device)

    def minimise(self, loss: Tensor) -> None:
        """One step. A gradient that is not finite counts as zero, and in `skipped`."""
        gradient = torch.cat([part.flatten() for part in torch.autograd.grad(loss, self.parameters)])
        with torch.no_grad():
            norm = gradient.norm()
            self.skipped += ~norm.isfinite()
            gradient = (gradient / norm.clamp(min=1)).masked_fill(~norm.isfinite(), 0)
            hidden = len(self.momentum)
            update = torch.cat([self._muon(gradient[:hidden]), self._adam(gradient[hidden:])]) * self.rate
            parts = torch.split(update, [parameter.numel() for parameter in self.parameters])
            torch._foreach_mul_(self.matrices, 1 - self.decay * self.rate)
            torch._foreach_sub_(self.parameters, [x.view(p.shape) for x, p in zip(parts, self.parameters, strict=True)])

    def _muon(self, gradient: Tensor) -> Tensor:
        self.momentum.lerp_(gradient, 1 - _MOMENTUM)
        ahead = torch.nn.functional.pad(gradient.lerp(self.momentum, _MOMENTUM), (0, 1))
        ahead = ahead.bfloat16() if ahead.is_cuda else ahead
        return torch.cat([_orthogonalise(ahead[stack]).flatten() for stack in self.stacks])[self.back] * self.gain

    def _adam(self, gradient: Tensor) -> Tensor:
        first, second = _ADAM_BETAS
        self.count += 1
        self.mean.lerp_(gradient, 1 - first)
        self.square.lerp_(gradient.square(), 1 - second)
        mean, square = self.mean / (1 - torch.pow(first, self.count)), self.square / (1 - torch.pow(second, self.count))
        return mean / (square.sqrt() + 1e-10)


def _orthogonalise(x: Tensor) -> Tensor:
    """Five Newton-Schulz steps on [matrices, short side, long side]."""
    x = x / (torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


def _plan(matrices: Sequence[Tensor]) -> tuple[list[Tensor], Tensor, Tensor]:
    """Indices from the flat gradient into padded stacks and back, and a gain that gives updates Adam's size."""
    total = sum(matrix.numel() for matrix in matrices)
    classes, gains = defaultdict(list), []
    for matrix, flat in zip(matrices, torch.split(torch.arange(total), [m.numel() for m in matrices]), strict=True):
        index = flat.view(len(matrix), -1)
        index = index.T if index.shape[0] > index.shape[1] else index
        classes[sum(index.shape[1] > side for side in _LONG_SIDES)].append(index)
        gains.append(torch.full(flat.shape, 0.2 * index.shape[1] ** 0.5))
    stacks = []
    for members in classes.values():
        rows, columns = (-(-max(index.shape[axis] for index in members) // 8) * 8 for axis in (0, 1))
        stack = torch.full((len(members), rows, columns), total)  # the index of an added zero
        for place, index in zip(stack, members, strict=True):
            place[: index.shape[0], : index.shape[1]] = index
        stacks.append(stack)
    flat = torch.cat([stack.flatten() for stack in stacks])
    back = torch.empty(total + 1, dtype=torch.int64).scatter_(0, flat, torch.arange(len(flat)))[:total]
    return stacks, back, torch.cat(gains)
