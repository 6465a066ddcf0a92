from types import SimpleNamespace

from port.play.starts import remembering
from tests.cli.harness import picture


def test_a_start_is_resumed_only_for_the_same_picture_and_while_its_file_lasts():
    paths = []

    def begin(image, prompt):
        def save(path):
            path.write_text(prompt)
            paths.append(path)

        return SimpleNamespace(prompt=prompt, resumed=None, save=save)

    first, second = picture(), picture(phase=1)
    with remembering(begin, lambda path: SimpleNamespace(resumed=path.read_text())) as start:
        lives = [start(first, "a"), start(first, "b"), start(second, "c"), start(second, "d")]
        paths[-1].unlink()
        lives.append(start(second, "e"))
    assert [live.prompt for live in lives] == list("abcde")
    assert [live.resumed for live in lives] == [None, "a", None, "c", None]
    assert not paths[-1].parent.exists()
