import numpy as np


def joined(rollout):
    """A rollout's latents [16, F, h, w] and video [T, H, W, 3]."""
    chunks = list(rollout)
    return np.concatenate([c.latents for c in chunks], axis=1), np.concatenate([c.frames for c in chunks])


def assert_reproduces(got, expected, precision):
    (latents, video), (expected_latents, expected_video) = got, expected
    assert (latents.shape, video.shape) == (expected_latents.shape, expected_video.shape)
    error = np.linalg.norm(latents - expected_latents) / np.linalg.norm(expected_latents)
    difference = video.astype(float) - expected_video
    if precision == "f32":
        assert error < 1e-4
        assert np.abs(difference).max() <= 1
    else:
        most_error, least_psnr = (3e-2, 40) if precision == "int8" else (5e-3, 50)
        assert error < most_error
        assert 10 * np.log10(255**2 / np.mean(difference**2)) > least_psnr
