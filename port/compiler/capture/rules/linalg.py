"""Small linear systems, such as a camera's inverse, and Fourier transforms as products."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from port.compiler.capture.rules.table import counting, rewrite, rule
from port.compiler.capture.tracer import Tracer

_LARGEST_SYSTEM = 128  # each unknown takes a few dispatches
_LONGEST_TRANSFORM = 4096  # its matrix is stored


def _solved(a: Tensor, b: Tensor, left: bool = True) -> Any:
    """x with a·x = b or, if not `left`, x·a = b. By Gauss-Jordan elimination with partial pivoting."""
    size, batch = a.shape[-1], torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if a.is_complex() or size > _LARGEST_SYSTEM:
        return NotImplemented
    if not left:
        return _solved(a.mT, b.mT).mT
    rows = counting(a, size)[:, None]
    table = torch.cat([x.expand(*batch, -1, -1) for x in (a, b)], -1)
    for step in range(size):
        best = table[..., step:, step : step + 1].abs().argmax(-2, keepdim=True) + step
        table = table.gather(
            -2, torch.where(rows == step, best, torch.where(rows == best, step, rows)).expand_as(table)
        )
        pivot = table[..., step : step + 1, :] / table[..., step : step + 1, step : step + 1]
        table = torch.where(rows == step, pivot, table - table[..., step : step + 1] * pivot)
    return table[..., size:]


@rule("linalg_inv_ex")
def inverse(tracer: Tracer, result: Any, a: Tensor, **_: Any) -> Any:
    x = _solved(a, torch.eye(a.shape[-1], dtype=a.dtype, device=a.device))
    return x if x is NotImplemented else (x, torch.zeros_like(result[1]))


@rule("_linalg_solve_ex")
def solve(tracer: Tracer, result: Any, a: Tensor, b: Tensor, left: bool = True, **_: Any) -> Any:
    is_vector = b.ndim == 1 or b.shape == a.shape[:-1]
    x = _solved(a, b[..., None] if is_vector else b, left)
    return x if x is NotImplemented else (x.reshape(result[0].shape), None, None, torch.zeros_like(result[3]))


@rewrite("linalg_solve_triangular")
def solve_triangular(a: Tensor, b: Tensor, upper: bool, left: bool = True, unitriangular: bool = False) -> Any:
    a = a.triu(int(unitriangular)) if upper else a.tril(-unitriangular)
    return _solved(a + torch.eye(a.shape[-1], device=a.device) if unitriangular else a, b, left)


def _transformed(x: Tensor, axis: int, length: int, outputs: int, sign: int, normalization: int) -> Tensor:
    """`normalization` is ATen's: 0 for none, 1 to divide by the root of the length and 2 by the length."""
    turns = (counting(x, x.shape[axis])[:, None] * counting(x, outputs) % length).double() / length
    waves = torch.polar(torch.full_like(turns, length ** (-normalization / 2)), 2 * math.pi * sign * turns)
    rows = x.movedim(axis, -1)
    if x.is_complex():
        return (rows @ waves.to(x.dtype)).movedim(-1, axis)
    return torch.complex(rows @ waves.real.to(x.dtype), rows @ waves.imag.to(x.dtype)).movedim(-1, axis)


@rewrite("_fft_c2c")
def fft(x: Tensor, axes: Sequence[int], normalization: int, forward: bool) -> Any:
    if any(x.shape[axis] > _LONGEST_TRANSFORM for axis in axes):
        return NotImplemented
    for axis in axes:
        x = _transformed(x, axis, x.shape[axis], x.shape[axis], -1 if forward else 1, normalization)
    return x


@rewrite("_fft_r2c")
def real_fft(x: Tensor, axes: Sequence[int], normalization: int, onesided: bool) -> Any:
    length = x.shape[axes[-1]]
    if length > _LONGEST_TRANSFORM:
        return NotImplemented
    x = _transformed(x, axes[-1], length, length // 2 + 1 if onesided else length, -1, normalization)
    return fft(x, axes[:-1], normalization, True)


@rewrite("_fft_c2r")
def inverse_real_fft(x: Tensor, axes: Sequence[int], normalization: int, length: int) -> Any:
    x = fft(x, axes[:-1], normalization, False)
    if x is NotImplemented or length > _LONGEST_TRANSFORM:
        return NotImplemented
    bins = counting(x, length // 2 + 1)
    both_sides = x.movedim(axes[-1], -1)[..., : len(bins)] * torch.where(2 * bins % length == 0, 1.0, 2.0)
    return _transformed(both_sides, -1, length, length, 1, normalization).real.movedim(-1, axes[-1])


@rewrite("_cdist_forward")
def distances(a: Tensor, b: Tensor, order: float, *_: Any) -> Tensor:
    return torch.linalg.vector_norm(a[..., None, :] - b[..., None, :, :], order, -1)


@rewrite("_pdist_forward")
def pairwise_distances(x: Tensor, order: float = 2) -> Tensor:
    first, second = torch.triu_indices(len(x), len(x), 1, device=x.device)
    return torch.linalg.vector_norm(x[first] - x[second], order, -1)
