import html
from xml.etree import ElementTree

import ml_dtypes
import numpy as np
import pytest
import torch
from torch import nn

from port.io import write_tensors
from port.verify.reader import open_dump
from port.verify.recording import record
from tests.verify.helpers import Toy, port, record_toy, report


@pytest.fixture(scope="module")
def goldens(tmp_path_factory):
    return record_toy(tmp_path_factory.mktemp("toy") / "dump", measure_noise=True, raw=True)


@pytest.fixture
def other(tmp_path):
    (tmp_path / "other").mkdir()
    return tmp_path / "other"


def golden(goldens, name):
    return open_dump(goldens).tensors[name].array


@pytest.mark.parametrize(
    ("weight", "module"),
    [("embed.bias", "embed"), ("body.0.weight", "body.0"), ("body.2.weight", "body.2"), ("shift", "(root)")],
)
def test_the_module_of_a_changed_weight_is_the_first_failure(goldens, tmp_path, weight, module):
    model = Toy()
    model.get_parameter(weight).data.view(-1)[3] += 0.01
    found = report(tmp_path, "compare", goldens, record_toy(tmp_path / "other", model), status=1)
    assert (found["passed"], found["first_failure"]) == (False, module)


def test_a_leaf_that_was_given_the_golden_inputs_is_held_to_its_own_noise(goldens, other, tmp_path):
    np.save(other / "embed.npy", golden(goldens, "embed@0.out") * np.float32(1.000015))
    port("compare", goldens, other, "--only", "embed")
    np.save(other / "embed@0.in.0.npy", golden(goldens, "embed@0.in.0"))
    assert report(tmp_path, "compare", goldens, other, status=1)["first_failure"] == "embed"


def test_a_recording_of_another_model_is_not_for_verify(goldens):
    assert "port.Replay" in port("verify", "--goldens", goldens, status=2)


def test_the_raw_files_of_a_dump_match_it(goldens, tmp_path):
    found = report(tmp_path, "compare", goldens, goldens / "raw", "--require-all")
    assert (found["passed"], found["first_failure"], found["missing"], found["unexpected"]) == (True, None, [], [])


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("scale", [1, 1.5])
def test_loose_files_of_each_type(goldens, other, tmp_path, dtype, scale):
    (scale * golden(goldens, "embed@0.out")).astype(dtype).tofile(other / "embed.bin")
    np.save(other / "body.0@1.npy", golden(goldens, "body.0@1.out")[0].astype(dtype))
    write_tensors(other / "rest.safetensors", {"body@1.out": golden(goldens, "body@1.out").astype(dtype).ravel()})
    np.save(other / "stray.npy", np.zeros(3))

    found = report(tmp_path, "compare", goldens, other, "--no-require-all", status=int(scale != 1))
    assert (found["compared"], found["unexpected"]) == (3, ["stray"])
    assert "body@0.out" in found["missing"]
    assert scale == 1 or (found["first_failure"], found["cause"]["kind"]) == ("embed", "scale")


def test_f16_arithmetic_stored_as_f32_needs_the_flag(goldens, other):
    np.save(other / "embed.npy", golden(goldens, "embed@0.out").astype(np.float16).astype(np.float32))
    assert "give --precision f16" in port("compare", goldens, other, "--only", "embed", status=1)
    port("compare", goldens, other, "--only", "embed", "--precision", "f16")


def test_an_f32_norm_in_a_bf16_run_carries_the_rounding_before_it(tmp_path):
    class Block(nn.Sequential):
        def forward(self, x):
            return self[1](self[0](x).float()).to(x.dtype)

    torch.manual_seed(0)
    model, x = Block(nn.Linear(32, 32), nn.LayerNorm(32, elementwise_affine=False)).eval(), torch.randn(8, 32)
    with record(model, tmp_path / "golden", measure_noise=True):
        model(x)
    with record(model.bfloat16(), tmp_path / "other"):
        model(x.bfloat16())
    port("compare", tmp_path / "golden", tmp_path / "other")
    port("compare", tmp_path / "golden", tmp_path / "other", "--precision", "f32", status=1)


def test_missing_outputs_fail_unless_the_scope_is_narrowed(goldens, other, tmp_path):
    np.save(other / "embed.npy", golden(goldens, "embed@0.out"))
    assert "Failed: 11 tensors are missing" in port("compare", goldens, other, status=1)
    assert "lacks 1 tensors" in port("compare", goldens, other, "--only", "embed", "--require-all", status=1)
    port("compare", goldens, other, "--only", "embed", "--only", "body.0", status=1)
    port("compare", goldens, other, "--only", "body", "--no-require-all", status=1)
    assert "Did you mean embed?" in port("compare", goldens, other, "--only", "embde", status=2)

    files = ["--junit", tmp_path / "j.xml", "--report", tmp_path / "page.html"]
    found = report(tmp_path, "compare", goldens, other, "--no-require-all", *files)
    assert (found["coverage"]["compared"], found["coverage"]["outputs"]) == (1, 12)
    stated = ElementTree.parse(tmp_path / "j.xml").find("properties/property").get("value")
    assert stated == "Coverage: 1 of the dump's 12 outputs. Not checked: 11."
    assert stated in html.unescape((tmp_path / "page.html").read_text(encoding="utf-8"))


def test_inputs_alone_never_pass(goldens, hybrid, other):
    np.save(other / "embed@0.in.0.npy", golden(goldens, "embed@0.in.0"))
    np.save(other / "inputs@0.out.noise.npy", golden(hybrid, "inputs@0.out.noise"))
    for dump in (goldens, hybrid):
        assert "no output was compared" in port("compare", dump, other, "--no-require-all", status=1)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_numpys_archives_are_read(goldens, other, save):
    save(other / "all.npz", **{output.name: output.array for output in open_dump(goldens).outputs})
    port("compare", goldens, other)
    port("compare", goldens, other / "all.npz")
    save(other / "embed.npz", golden(goldens, "embed@0.out"))
    port("compare", goldens, other / "embed.npz", "--only", "embed")
    (other / "embed.npz").rename(other / "embed.pt")
    assert "Cannot tell what" in port("compare", goldens, other / "embed.pt", status=2)


def test_an_archive_may_hold_more_than_arrays(goldens, other, tmp_path):
    outputs = {output.name: output.array for output in open_dump(goldens).outputs}
    np.savez(other / "all.npz", **outputs, settings={"steps": 4}, note="first try", seed=None)
    assert report(tmp_path, "compare", goldens, other)["unexpected"] == ["settings", "note", "seed"]
    np.savez(other / "all.npz", **outputs | {"embed@0.out": {"steps": 4}})
    assert "not numbers, as embed@0.out" in port("compare", goldens, other, status=2)


def test_comparing_nothing_fails(goldens, other, tmp_path):
    assert report(tmp_path, "compare", goldens, other, "--junit", tmp_path / "j.xml", status=1)["passed"] is False
    assert ElementTree.parse(tmp_path / "j.xml").getroot().get("errors") == "1"


def test_nan_and_a_wrong_shape_fail_in_valid_json_and_junit(goldens, other, tmp_path):
    np.save(other / "embed.npy", np.full((5, 16), np.nan, np.float32))
    np.save(other / "body.npy", golden(goldens, "body@0.out").T)
    found = report(tmp_path, "compare", goldens, other, "--junit", tmp_path / "j.xml", status=1)
    nan, shape = found["stages"][0]["results"]
    assert (nan["error"]["l2"], nan["cause"]["kind"], shape["cause"]["kind"]) == (None, "unwritten", "permuted")
    assert "the shape is [16, 5, 1]" in ElementTree.parse(tmp_path / "j.xml").find("testcase/failure").text


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"embed.bin": b"123"}, "has 3 bytes"),
        ({"embed.npy": b"\x93NUMPY\x01"}, "truncated"),
        ({"embed.npz": b"PK\x03\x04"}, "truncated"),
        ({"a.safetensors": b"junk"}, "a.safetensors"),
        ({"embed.bin": bytes(320), "embed@0.out.f16.bin": bytes(160)}, "both hold embed@0.out"),
    ],
)
def test_a_broken_file_is_bad_input(goldens, other, files, message):
    for name, content in files.items():
        (other / name).write_bytes(content)
    assert message in port("compare", goldens, other, status=2)
