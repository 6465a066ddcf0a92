"""The world: a meadow with paths and balls that repeats without end, under a fixed sky, in three looks.

Axes are OpenCV's, so y points down. The eye is at y = 0. Every edge is blended over a pixel or more.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from training.design import HEIGHT, WIDTH
from training.speed import fused

PERIOD = 16.0
EYE_HEIGHT = 2.4

# fmt: off
_PALETTE = {  # day, dusk, night
    "zenith":     ((30, 100, 225),  (58, 38, 128),   (6, 10, 44)),
    "horizon":    ((165, 218, 250), (255, 150, 84),  (30, 58, 124)),
    "opposite":   ((110, 180, 245), (190, 96, 160),  (18, 26, 84)),
    "cloud":      ((255, 255, 255), (255, 150, 150), (44, 200, 160)),
    "sun":        ((255, 246, 170), (255, 236, 140), (236, 240, 255)),
    "peak":       ((240, 244, 255), (255, 186, 170), (150, 170, 226)),
    "mountain":   ((92, 104, 176),  (104, 52, 124),  (46, 52, 116)),
    "hill":       ((30, 112, 92),   (62, 38, 84),    (8, 24, 52)),
    "haze":       ((116, 184, 132), (150, 92, 92),   (22, 56, 86)),
    "grass":      ((112, 198, 62),  (146, 124, 52),  (24, 92, 96)),
    "dark grass": ((44, 142, 54),   (78, 74, 52),    (10, 46, 66)),
    "path":       ((242, 212, 146), (240, 152, 98),  (104, 118, 176)),
    "pond":       ((40, 150, 235),  (124, 84, 190),  (30, 150, 226)),
    "red":        ((240, 48, 44),   (246, 56, 48),   (255, 76, 96)),
    "yellow":     ((255, 208, 30),  (255, 196, 50),  (255, 216, 90)),
    "violet":     ((168, 72, 236),  (176, 84, 236),  (196, 110, 255)),
}
_BALLS = {"red": (3.2, 4.0, 1.0), "yellow": (-3.4, 6.6, 0.9), "violet": (5.0, 11.6, 1.0)}  # x, z, radius
# fmt: on
_NAMES = list(_PALETTE)
_SUN_ELEVATION = (0.36, 0.2, 0.34)
_SUN_AZIMUTH = 0.42
_BALLS_DRAWN = 6


def render(poses: Tensor, focal: Tensor, looks: Tensor) -> Tensor:
    """Pictures [N, H, W, 3] in [-1, 1], from camera-to-world poses [N, 4, 4], focal lengths [N] and looks [N]."""
    colours = poses.new_tensor(list(_PALETTE.values())).transpose(0, 1)[looks] / 127.5 - 1
    rise = poses.new_tensor(_SUN_ELEVATION)[looks]
    sun = torch.stack([rise.cos() * math.sin(_SUN_AZIMUTH), -rise.sin(), rise.cos() * math.cos(_SUN_AZIMUTH)], 1)
    return _shade(poses.contiguous(), focal.contiguous(), colours.contiguous(), sun, _balls_in_view(poses, colours))


def to_bytes(pictures: Tensor) -> Tensor:
    return ((pictures.float().clamp(-1, 1) + 1) * 127.5).round().to(torch.uint8)


def _balls_in_view(poses: Tensor, colours: Tensor) -> Tensor:
    """[N, balls, 8], the farthest first: direction, angular radius, opacity and colour. They fade within a period."""
    x, z, radius = poses.new_tensor(list(_BALLS.values())).repeat_interleave(4, 0).unbind(1)
    copy = torch.arange(len(x), device=poses.device)
    x = (x - poses[:, 0, 3, None]) % PERIOD - PERIOD * (copy % 2)
    z = (z - poses[:, 2, 3, None]) % PERIOD - PERIOD * (copy // 2 % 2)
    centre = torch.stack([x, (EYE_HEIGHT - radius).expand_as(x), z], -1)
    distance = centre.norm(dim=-1)
    towards, size = centre / distance[..., None], (radius / distance).asin()
    off_axis = (towards * poses[:, None, :3, 2]).sum(-1).clamp(-1, 1).acos()
    opacity = _step((PERIOD - 2.5 - distance) / 5) * (off_axis < size + 0.95)
    colour = colours[:, -len(_BALLS) :].repeat_interleave(4, 1)
    balls = torch.cat([towards, size[..., None], opacity[..., None], colour], -1)
    order = (distance + 100 * (opacity == 0)).argsort(1)[:, :_BALLS_DRAWN].flip(1)
    return balls.gather(1, order[..., None].expand(-1, -1, 8))


@fused
def _shade(poses: Tensor, focal: Tensor, colours: Tensor, sun: Tensor, balls: Tensor) -> Tensor:
    pose, pixel = poses[:, None, None], 1 / focal[:, None, None]
    across = (torch.arange(WIDTH, device=poses.device) + (0.5 - WIDTH / 2)) * pixel
    down = (torch.arange(HEIGHT, device=poses.device)[:, None] + (0.5 - HEIGHT / 2)) * pixel
    scale = (across * across + down * down + 1).rsqrt()
    x, y, z = ((pose[..., i, 0] * across + pose[..., i, 1] * down + pose[..., i, 2]) * scale for i in range(3))
    colour = {name: colours[:, None, None, index] for index, name in enumerate(_NAMES)}
    sky = _sky(x, y, z, sun[:, None, None], colour, pixel)
    ground = _ground(x, y, z, pose[..., 0, 3], pose[..., 2, 3], colour, pixel)
    picture = _mix(sky, ground, _step(y / (4 * pixel)))
    for index in range(_BALLS_DRAWN):
        ball = balls[:, None, None, index]
        dx, dy, dz, size = x - ball[..., 0], y - ball[..., 1], z - ball[..., 2], ball[..., 3]
        cover = _step((size - (dx * dx + dy * dy + dz * dz).sqrt()) / (2.5 * pixel + 0.1 * size)) * ball[..., 4]
        light = (0.85 - 0.3 * dy / size).clamp(0.5, 1.15)
        picture = _mix(picture, (ball[..., 5:] + 1) * light[..., None] - 1, cover)
    return picture.clamp(-1, 1)


def _sky(x: Tensor, y: Tensor, z: Tensor, sun: Tensor, colour: dict[str, Tensor], pixel: Tensor) -> Tensor:
    up, azimuth = -y, torch.atan2(x, z)
    from_sun = ((x - sun[..., 0]) ** 2 + (y - sun[..., 1]) ** 2 + (z - sun[..., 2]) ** 2).sqrt()
    low = _mix(colour["horizon"], colour["opposite"], _step(from_sun / 1.6 - 0.65))
    sky = _mix(colour["zenith"], low, (-4.5 * up * up).exp())
    billow = (5 * x + 2 * z + 3.6).sin() * (4 * z - 2 * x + 9 * up).sin() + 0.45 * (7 * x - 5 * z + 13 * up).sin()
    sky = _mix(sky, colour["cloud"], 0.85 * _step((billow - 0.7) / 0.9) * _step((up - 0.2) / 0.2))
    sky = _mix(sky, colour["sun"], functional.hardtanh(0.6 * (-4 * from_sun).exp() + _step((0.1 - from_sun) / 0.05)))
    ridge = 0.17 + 0.06 * (azimuth + 2.6).sin() + 0.06 * (3 * azimuth + 3.0).sin() + 0.04 * (7 * azimuth + 5).sin()
    rock = _mix(colour["mountain"], colour["peak"], _step((up - 0.21) / 0.1))
    sky = _mix(sky, rock, _step((ridge - up) / (3 * pixel)))
    hills = 0.06 + 0.03 * (2 * azimuth + 0.5).sin() + 0.025 * (5 * azimuth - 1).sin()
    return _mix(sky, colour["hill"], _step((hills - up) / (3 * pixel)))


def _ground(
    x: Tensor, y: Tensor, z: Tensor, east: Tensor, north: Tensor, colour: dict[str, Tensor], pixel: Tensor
) -> Tensor:
    reach = EYE_HEIGHT / y.clamp(min=0.02)
    east, north = east + reach * x, north + reach * z
    blur = 0.3 + reach * pixel * (2 + 0.8 * reach / EYE_HEIGHT)  # a few pixels' footprint on the ground
    wave = 2 * math.pi / PERIOD
    squares = (2 * wave * east).sin() * (2 * wave * north).sin()
    ground = _mix(colour["dark grass"], colour["grass"], _step(squares / blur))
    from_pond = (_wrap(east + 6.0) ** 2 + _wrap(north - 12.0) ** 2).sqrt()
    ground = _mix(ground, colour["pond"], _step((2.3 - from_pond) / blur))
    from_path = _wrap(east - 0.9 * (wave * north).sin()).abs()
    ground = _mix(ground, colour["path"], _step((1.1 - from_path) / (0.3 + 3 * reach * pixel + 0.3 * blur * x.abs())))
    for ball_east, ball_north, radius in _BALLS.values():
        shadow = (-(_wrap(east - ball_east) ** 2 + _wrap(north - ball_north) ** 2) / radius**2).exp()
        ground = (ground + 1) * (1 - 0.6 * shadow * _step((11 - reach) / 6))[..., None] - 1
    return _mix(colour["haze"], ground, (-((reach / 19) ** 2)).exp())


def _wrap(offset: Tensor) -> Tensor:
    return offset - PERIOD * (offset / PERIOD).round()


def _step(x: Tensor) -> Tensor:
    """Rises smoothly from 0 at -1/2 to 1 at 1/2."""
    x = (x + 0.5).clamp(0, 1)
    return x * x * (3 - 2 * x)


def _mix(under: Tensor, over: Tensor, share: Tensor) -> Tensor:
    return under + (over - under) * share[..., None]
