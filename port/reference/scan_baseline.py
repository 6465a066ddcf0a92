"""Mamba-2's scan as chunked einsums (Dao and Gu, 2024): the way to run it fast in plain PyTorch."""

import torch
from torch import Tensor
from torch.nn import functional


def chunked_scan(
    x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor, state: Tensor, chunk: int
) -> tuple[Tensor, Tensor]:
    """Takes and returns what `library.selective_scan` does, with a: [heads, 1].

    In the einsums, s is the sequence, k the chunk, t and u its tokens, g the group, h a head within it, p the channel
    and n the state. B and C are never repeated for each head, and every einsum is one batched product.
    """
    tokens, groups = x.shape[1], b.shape[2]
    delta = functional.softplus(dt)
    x = torch.unflatten(_in_chunks(x * delta[..., None], chunk), 3, (groups, -1))
    log_decay = torch.unflatten(_in_chunks(delta * a[:, 0], chunk), 3, (groups, -1)).cumsum(2)
    b, c = _in_chunks(b, chunk), _in_chunks(c, chunk)

    scores = torch.einsum("sktgn,skugn->skgtu", c, b).tril_()
    by_head = log_decay.permute(0, 1, 3, 4, 2).contiguous()
    weights = (by_head[..., :, None] - by_head[..., None, :]).clamp_(max=0).exp_().mul_(scores[:, :, :, None])
    within = torch.einsum("skghtu,skughp->sktghp", weights, x)

    total = log_decay[:, :, -1]
    added = torch.einsum("skughp,skugn->skghpn", x * (total[:, :, None] - log_decay).exp()[..., None], b)
    starts, last = _carry(torch.unflatten(state, 1, (groups, -1)), total.exp()[..., None, None], added)
    before = torch.einsum("sktgn,skghpn->sktghp", c, starts)
    y = before.mul_(log_decay.exp()[..., None]).add_(within)
    return y.flatten(3, 4).flatten(1, 2)[:, :tokens], last.flatten(1, 2)


def _in_chunks(values: Tensor, chunk: int) -> Tensor:
    """[sequences, tokens, ...] to [sequences, chunks, chunk, ...]. Tokens of zeros leave the state as it is."""
    missing = -values.shape[1] % chunk
    if missing:
        values = functional.pad(values, (0, 0) * (values.ndim - 2) + (0, missing))
    return torch.unflatten(values, 1, (-1, chunk))


def _carry(state: Tensor, decay: Tensor, added: Tensor) -> tuple[Tensor, Tensor]:
    """The state before each chunk, and after the last."""
    starts = torch.empty_like(added)
    starts[:, 0] = state
    for k in range(added.shape[1] - 1):
        torch.addcmul(added[:, k], starts[:, k], decay[:, k], out=starts[:, k + 1])
    return starts, torch.addcmul(added[:, -1], starts[:, -1], decay[:, -1])
