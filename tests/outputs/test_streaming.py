import gc
import tracemalloc

import av
import numpy as np
import pytest

from port.io.video import open_video
from port.models.lingbot.inputs.clip import Clip
from port.models.lingbot.latents import open_latents
from tests.cli.harness import read_video

CLIP = Clip(48, 80, 29, 8)
FRAMES = np.random.default_rng(0).integers(0, 4, (4, 48, 80, 3), np.uint8) * 80


def growth(write, chunk):
    """Bytes that Python and NumPy hold after twenty more chunks."""
    write(chunk)
    tracemalloc.start()
    try:
        for _ in range(20):
            write(chunk.copy())
        gc.collect()
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("suffix", [".mp4", ".gif", ".npy"])
def test_frames_go_to_disk_as_they_come(tmp_path, suffix):
    with open_video(tmp_path / f"v{suffix}", CLIP, 16) as video:
        held = growth(video.write, FRAMES)
        [temporary] = tmp_path.iterdir()
        written = temporary.stat().st_size
    assert written > 0.9 * (tmp_path / f"v{suffix}").stat().st_size
    assert held < written / 2


def test_latents_are_not_held(tmp_path):
    chunk = np.ones((16, 4, 6, 10), np.float32)
    with open_latents(tmp_path / "z.safetensors") as latents:
        assert growth(latents.write, chunk) < 2 * chunk.nbytes


@pytest.mark.parametrize(("suffix", "codec"), [(".mp4", "h264"), (".gif", "gif")])
def test_sixteen_frames_play_for_one_second(tmp_path, suffix, codec):
    with open_video(tmp_path / f"v{suffix}", CLIP, 16) as video:
        for _ in range(4):
            video.write(FRAMES)
    with av.open(str(tmp_path / f"v{suffix}")) as container:
        stream = container.streams.video[0]
        assert (stream.codec_context.name, stream.frames, stream.duration * stream.time_base) == (codec, 16, 1)


def test_an_mp4_is_tagged_as_srgb_and_decodes_to_its_colours(tmp_path):
    colours = np.uint8([[200, 30, 30], [30, 200, 30], [30, 30, 200], [20, 20, 20], [128, 128, 128]])
    with open_video(tmp_path / "v.mp4", CLIP, 16) as video:
        video.write(np.broadcast_to(colours[:, None, None], (5, 48, 80, 3)))
    with av.open(str(tmp_path / "v.mp4")) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.color_primaries, codec.color_trc, codec.colorspace, codec.color_range) == (1, 13, 6, 1)
        lumas = [frame.to_ndarray()[0, 0] for frame in container.decode(video=0)]
    np.testing.assert_allclose(lumas, 16 + colours @ [0.299, 0.587, 0.114] * 219 / 255, atol=1.5)
    np.testing.assert_allclose(read_video(tmp_path / "v.mp4")[:, 0, 0].astype(int), colours, atol=4)


def test_frames_of_another_size_are_a_bug(tmp_path):
    with pytest.raises(ValueError, match="shape"), open_video(tmp_path / "v.npy", CLIP, 16) as video:
        video.write(FRAMES[:, :32])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("suffix", "frames"), [(".mp4", 7), (".gif", 8), (".npy", 8)])
def test_the_video_plays_if_the_process_is_aborted(tmp_path, suffix, frames):
    """What is on the disk between two writes is what a driver's abort or `kill -9` leaves."""
    with open_video(tmp_path / f"v{suffix}", CLIP, 16) as video:
        video.write(FRAMES)
        video.write(FRAMES)
        left = read_video(tmp_path / f"v.partial{suffix}")
    assert [path.name for path in tmp_path.iterdir()] == [f"v{suffix}"]
    np.testing.assert_array_equal(left, read_video(tmp_path / f"v{suffix}")[:frames])
