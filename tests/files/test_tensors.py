import ml_dtypes
import numpy as np
import pytest
import safetensors
from safetensors.numpy import load_file, save_file

from port.errors import CheckpointError, InputError
from port.io import TensorWriter, read_metadata, read_tensors, write_tensors

TENSORS = {
    "odd": np.arange(3, dtype=np.uint8),
    "matrix": np.arange(6, dtype=np.float32).reshape(2, 3).T,
    "scalar": np.array(7, dtype=np.int32),
    "empty": np.zeros((0, 4), dtype=np.float16),
}


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, tensor in expected.items():
        np.testing.assert_array_equal(found[name], tensor, strict=True)


def test_the_library_reads_what_we_write(tmp_path):
    write_tensors(tmp_path / "t.safetensors", TENSORS, {"format": "é"})
    assert_same(load_file(tmp_path / "t.safetensors"), TENSORS)
    assert read_metadata(tmp_path / "t.safetensors") == {"format": "é"}


def test_we_read_what_the_library_writes_as_read_only_views(tmp_path):
    save_file({name: tensor.copy() for name, tensor in TENSORS.items()}, tmp_path / "t.safetensors")
    found = read_tensors(tmp_path / "t.safetensors")
    assert_same(found, TENSORS)
    assert not found["matrix"].flags.writeable
    assert not found["matrix"].flags.owndata


@pytest.mark.parametrize(
    ("dtype", "name", "one"),
    [
        (ml_dtypes.bfloat16, "BF16", b"\x80\x3f"),
        (ml_dtypes.float8_e4m3fn, "F8_E4M3", b"\x38"),
        (ml_dtypes.float8_e5m2, "F8_E5M2", b"\x3c"),
    ],
)
def test_types_that_numpy_lacks(tmp_path, dtype, name, one):
    path = tmp_path / "t.safetensors"
    write_tensors(path, {"x": np.ones(1, dtype)})
    [(_, stored)] = safetensors.deserialize(path.read_bytes())
    assert (stored["dtype"], bytes(stored["data"])) == (name, one)
    assert read_tensors(path)["x"].dtype == dtype


def test_a_header_may_outgrow_its_room(tmp_path):
    tensors = {f"blocks.{index}.weight": np.full(5, index, np.float32) for index in range(200)}
    with TensorWriter(tmp_path / "t.safetensors") as writer:
        for name, tensor in tensors.items():
            writer.add(name, tensor)
    assert_same(load_file(tmp_path / "t.safetensors"), tensors)
    assert len(list(tmp_path.iterdir())) == 1


def test_a_tensor_with_missing_parts_leaves_no_file(tmp_path):
    with pytest.raises(ValueError, match="shape"), TensorWriter(tmp_path / "t.safetensors") as writer:
        writer.add_parts("x", (2, 3), np.float32, [np.zeros(3)])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], "truncated"),
        (lambda data: b"", "truncated"),
        (lambda data: (1 << 40).to_bytes(8, "little") + data[8:], "damaged"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, damage, message):
    path = tmp_path / "t.safetensors"
    write_tensors(path, TENSORS)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(CheckpointError, match=f"t.safetensors.*{message}"):
        read_tensors(path, CheckpointError)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"none\.safetensors: No such file"):
        read_tensors(tmp_path / "none.safetensors")
