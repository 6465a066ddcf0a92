import os
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import ray
from ray._private import ray_constants, state, worker

from port.batch.actors import card_for
from port.cli import batch as command
from port.io.scratch import files_in


def test_a_private_cluster_outlives_a_killed_worker_and_gives_the_same_bytes(batch, monkeypatch):
    def kill_after_the_first(line, real=command.result):
        if line.startswith("[1/3]"):
            node, [actor] = worker._global_node, state.actors().values()
            assert node.node_ip_address == "127.0.0.1"
            assert ray_constants.PROCESS_TYPE_DASHBOARD not in node.all_processes
            os.kill(actor["Pid"], signal.SIGKILL)
        real(line)

    jobs = [{"output": f"{seed}.mp4", "seed": seed} for seed in range(3)]
    assert batch(*jobs).exit_code == 0
    Path("out").rename("here")
    monkeypatch.setattr("port.batch.cluster.count_gpus", lambda _: 1)
    monkeypatch.setattr(command, "result", kill_after_the_first)
    result = batch(*jobs, flags=["--ray"])
    assert result.exit_code == 0, result.output
    assert "died, so that job starts again" in result.stderr
    assert not ray.is_initialized()
    assert files_in(Path("out")) == files_in(Path("here"))
    assert all(Path("out", name).read_bytes() == Path("here", name).read_bytes() for name in files_in(Path("here")))


def test_an_actor_takes_the_card_that_ray_gave_it(monkeypatch):
    def missing(*_, **__):
        raise FileNotFoundError

    found = [SimpleNamespace(hardware=SimpleNamespace(vulkan_uuid=bytes([n] * 16))) for n in (0xA1, 0xB2)]
    answer = SimpleNamespace(stdout="GPU-b2b2b2b2-b2b2-b2b2-b2b2-b2b2b2b2b2b2\n")
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: answer)
    assert card_for("0", found) is found[1]
    monkeypatch.setattr(subprocess, "run", missing)
    assert [card_for(gpu, found) for gpu in "01"] == found


def test_workers_get_whole_paths_with_their_links_and_a_decoder_s_name_as_it_is(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tiny").mkdir()
    Path("blob").touch()
    Path("dit.gguf").symlink_to("blob")
    options = command._from_any_folder({"checkpoint": "dit.gguf", "assets": "owner/model", "decoder": "tiny"})
    assert options == {"checkpoint": str(tmp_path / "dit.gguf"), "assets": "owner/model", "decoder": "tiny"}
