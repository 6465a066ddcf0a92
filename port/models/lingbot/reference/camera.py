"""From a camera path to the rays that the DiT reads."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_PATH_WIDTH, _PATH_HEIGHT = 832, 480
_STILL = 1e-6


def scale_intrinsics(intrinsics: Tensor, height: int, width: int) -> Tensor:
    """fx, fy, cx, cy of an 832×480 picture, for one of this size."""
    scale = torch.tensor([width / _PATH_WIDTH, height / _PATH_HEIGHT] * 2, dtype=torch.float64)
    return (intrinsics * scale).float()


def resample(poses: Tensor, count: int) -> Tensor:
    """`count` poses, evenly spread from the first to the last, in f32."""
    poses = poses.double()
    last = len(poses) - 1
    out = torch.eye(4, dtype=torch.float64).repeat(count, 1, 1)
    for j in range(count):
        tau = j * last / max(count - 1, 1)
        before, after, share = poses[int(tau)], poses[min(int(tau) + 1, last)], tau % 1
        out[j, :3, 3] = torch.lerp(before[:3, 3], after[:3, 3], share)
        out[j, :3, :3] = _rotation(_slerp(_quaternion(before[:3, :3]), _quaternion(after[:3, :3]), share))
    return out.float()


def relative(poses: Tensor) -> Tensor:
    """Each pose as seen from the one before, with the longest step scaled to 1.

    Unlike upstream, a path whose steps are all rounding noise does not move at all.
    """
    rotation, position = poses[:, :3, :3].double(), poses[:, :3, 3].double()
    out = torch.eye(4, dtype=torch.float64).repeat(len(poses), 1, 1)
    out[1:, :3, :3] = rotation[:-1].mT @ rotation[1:]
    out[1:, :3, 3] = (rotation[:-1].mT @ position.diff(dim=0)[..., None])[..., 0]
    longest = float(out[:, :3, 3].norm(dim=1).max())
    moves = longest >= _STILL * max(1.0, float(position.norm(dim=1).max()))
    out[:, :3, 3] *= 1 / longest if moves else 0.0
    return out.float()


def rays(poses: Tensor, intrinsics: Tensor, height: int, width: int) -> Tensor:
    """Origin, then direction, of the ray through each pixel: [frames, height, width, 6]."""
    fx, fy, cx, cy = intrinsics
    rows, columns = (torch.arange(size, dtype=poses.dtype, device=poses.device) + 0.5 for size in (height, width))
    y, x = torch.meshgrid((rows - cy) / fy, (columns - cx) / fx, indexing="ij")
    towards = functional.normalize(torch.stack([x, y, torch.ones_like(x)], dim=-1), dim=-1)
    direction = (poses[:, None, None, :3, :3] * towards[:, :, None, :]).sum(-1)
    return torch.cat([poses[:, None, None, :3, 3].expand_as(direction), direction], dim=-1)


def fold(ray: Tensor) -> Tensor:
    """Folds 8×8 pixels into channels and 2×2 such cells into a token: [L, 1536]."""
    frames, height, width, _ = ray.shape
    cells = ray.view(frames, height // 16, 2, 8, width // 16, 2, 8, 6)  # j, Y, a, u, X, b, v, c
    return cells.permute(0, 1, 4, 7, 3, 6, 2, 5).flatten(3).flatten(0, 2)


class Plucker(nn.Module):
    def forward(self, poses: Tensor, intrinsics: Tensor, height: int, width: int) -> Tensor:
        """A chunk's relative poses [C, 4, 4] to its folded rays [L, 1536]."""
        return fold(rays(poses, intrinsics, height, width))


def _quaternion(r: Tensor) -> Tensor:
    """x, y, z, w of the rotation nearest to `r`: the top eigenvector of Bar-Itzhack's matrix, sound at any angle."""
    k = r.new_empty(4, 4)
    k[:3, :3] = r + r.T - r.trace() * torch.eye(3, dtype=r.dtype)
    k[3, :3] = k[:3, 3] = torch.stack([r[2, 1] - r[1, 2], r[0, 2] - r[2, 0], r[1, 0] - r[0, 1]])
    k[3, 3] = r.trace()
    vectors: Tensor = torch.linalg.eigh(k).eigenvectors
    return vectors[:, -1]


def _slerp(a: Tensor, b: Tensor, share: float) -> Tensor:
    b = b if a @ b >= 0 else -b
    turns = (a @ b).clamp(max=1).acos() / torch.pi  # sinc(x) = sin(πx)/(πx) keeps equal rotations finite
    mixed = (1 - share) * torch.sinc((1 - share) * turns) * a + share * torch.sinc(share * turns) * b
    return functional.normalize(mixed, dim=0)


def _rotation(quaternion: Tensor) -> Tensor:
    x, y, z, w = quaternion.tolist()
    cross = quaternion.new_tensor([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    rotation: Tensor = torch.eye(3, dtype=cross.dtype) + 2 * w * cross + 2 * cross @ cross
    return rotation
