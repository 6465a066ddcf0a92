"""The sizes of the Wan VAE."""

from dataclasses import dataclass

import numpy as np

LATENT_CHANNELS = 16

# The DiT's latents are the VAE's own less this mean, over this deviation.
# fmt: off
LATENT_MEAN = np.array([-0.7571, -0.7089, -0.9113, 0.1075, -0.1745, 0.9653, -0.1517, 1.5508,
                        0.4134, -0.0715, 0.5517, -0.3632, -0.1922, -0.9497, 0.2503, -0.2921])
LATENT_STD = np.array([2.8184, 1.4541, 2.3275, 2.6558, 1.2196, 1.7708, 2.6052, 2.0743,
                       3.2687, 2.1526, 2.8652, 1.5579, 1.6382, 1.1253, 2.8251, 1.9160])
# fmt: on


@dataclass(frozen=True)
class VaeConfig:
    """The video VAE, of base width `dim`."""

    dim: int
