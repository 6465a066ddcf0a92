"""One encoder a video format. The file plays after each `append`; if one fails, `close` keeps what came before.

Each takes a comment, which it stores if its format has room for one.
"""

import io
import os
import struct
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Protocol

import numpy as np
from PIL import GifImagePlugin, Image


class Encoder(Protocol):
    def append(self, frames: np.ndarray) -> None:
        """Store all of these uint8 `[n, H, W, 3]` frames, or none."""

    def close(self) -> None:
        """Complete the file, in the disk space that it already has."""


class _Npy:
    def __init__(self, path: Path, height: int, width: int, fps: int, comment: str) -> None:
        self._path = path
        self._frame_shape = (height, width, 3)
        self._frames = 0
        self._end = _write_at(path, 0, self._header())

    def append(self, frames: np.ndarray) -> None:
        self._end = _write_at(self._path, self._end, frames.tobytes())
        self._frames += len(frames)
        _write_at(self._path, 0, self._header())

    def close(self) -> None:
        os.truncate(self._path, self._end)

    def _header(self) -> bytes:
        """NumPy pads it so that its length does not depend on the first axis."""
        header = io.BytesIO()
        shape = (self._frames, *self._frame_shape)
        np.lib.format.write_array_header_1_0(header, {"descr": "|u1", "fortran_order": False, "shape": shape})
        return header.getvalue()


class _Gif:
    """Pillow encodes each frame. Its own animation writer would hold them all in memory."""

    _LOOP_FOREVER = b"\x21\xff\x0bNETSCAPE2.0\x03\x01\x00\x00\x00"
    _TRAILER = b";"
    _PALETTE_SAMPLE = (128, 128)

    def __init__(self, path: Path, height: int, width: int, fps: int, comment: str) -> None:
        self._path, self._fps = path, fps
        self._frames = 0
        screen = struct.pack("<HH3x", width, height)  # no global palette
        self._end = _write_at(path, 0, b"GIF89a" + screen + self._LOOP_FOREVER + self._comment(comment.encode()))

    def append(self, frames: np.ndarray) -> None:
        data = b"".join(self._encode(frame, index) for index, frame in enumerate(frames, self._frames))
        self._end = _write_at(self._path, self._end, data + self._TRAILER) - len(self._TRAILER)
        self._frames += len(frames)

    def close(self) -> None:
        os.truncate(self._path, self._end)
        _write_at(self._path, self._end, self._TRAILER)

    def _comment(self, text: bytes) -> bytes:
        blocks = [text[start : start + 255] for start in range(0, len(text), 255)]
        return b"\x21\xfe" + b"".join(bytes([len(block)]) + block for block in blocks) + b"\0" if text else b""

    def _encode(self, frame: np.ndarray, index: int) -> bytes:
        image = Image.fromarray(frame)
        palette = image.resize(self._PALETTE_SAMPLE, Image.Resampling.NEAREST).quantize()
        indexed = image.quantize(palette=palette, dither=Image.Dither.NONE)
        hundredths = (index + 1) * 100 // self._fps - index * 100 // self._fps  # GIF's unit need not divide a frame
        return b"".join(GifImagePlugin.getdata(indexed, duration=10 * hundredths, include_color_table=True))


class _Mp4:
    """H.264, in fragments that play without an index until `close` turns them into an ordinary MP4.

    Room for that index is taken before frames are added. A frame reaches the disk when the next one is added.
    """

    _HEADER_BYTES = 4096
    _INDEX_BYTES_PER_FRAME = 320  # its fragment's header too
    _MUXING = (("movflags", "hybrid_fragmented+frag_every_frame+empty_moov"), ("flush_packets", "1"))
    _OPTIONS = (("crf", "16"), ("preset", "veryfast"), ("tune", "zerolatency"))  # the last: no frame is held back
    # The pixels are sRGB, converted to limited-range YUV by BT.601's matrix. Untagged, players guess by the size.
    _BT709_PRIMARIES, _SRGB_TRANSFER, _BT601_MATRIX, _LIMITED_RANGE = 1, 13, 6, 1

    def __init__(self, path: Path, height: int, width: int, fps: int, comment: str) -> None:
        import av

        self._path = path
        self._room = _write_at(path, 0, bytes(self._HEADER_BYTES + 2 * len(comment.encode())))  # in both indexes
        with ExitStack() as on_failure:
            self._file = on_failure.enter_context(path.open("r+b"))
            self._container = av.open(self._file, "w", format="mp4", options=dict(self._MUXING))
            self._container.metadata["comment"] = comment
            self._stream = self._container.add_stream("h264", rate=fps, options=dict(self._OPTIONS))
            on_failure.pop_all()
        codec = self._stream.codec_context
        codec.width, codec.height, codec.pix_fmt = width, height, "yuv420p"
        codec.color_primaries, codec.color_trc = self._BT709_PRIMARIES, self._SRGB_TRANSFER
        codec.colorspace, codec.color_range = self._BT601_MATRIX, self._LIMITED_RANGE

    def append(self, frames: np.ndarray) -> None:
        from av import VideoFrame

        pictures = (VideoFrame.from_ndarray(frame, format="rgb24") for frame in np.ascontiguousarray(frames))
        packets = [packet for picture in pictures for packet in self._stream.encode(picture)]
        needed = sum(packet.size + self._INDEX_BYTES_PER_FRAME for packet in packets)
        self._room = _write_at(self._path, self._room, bytes(needed))
        self._container.mux(packets)
        self._file.flush()

    def close(self) -> None:
        with self._file:
            self._container.close()
            self._file.truncate(self._end_of_boxes())

    def _end_of_boxes(self) -> int:
        """Where the unused room begins. Each box starts with its size, or with 1 if a 64-bit size follows its type."""
        end = 0
        while True:
            self._file.seek(end)
            size, long_size = struct.unpack(">I4xQ", self._file.read(16).ljust(16, b"\0"))
            if not size:
                return end
            end += long_size if size == 1 else size


def _write_at(path: Path, offset: int, data: bytes) -> int:
    """Returns the offset after `data`. The file is opened anew, so that a failed write leaves nothing buffered."""
    with path.open("r+b") as file:
        file.seek(offset)
        return offset + file.write(data)


ENCODERS: dict[str, Callable[[Path, int, int, int, str], Encoder]] = {".mp4": _Mp4, ".gif": _Gif, ".npy": _Npy}
