from pathlib import Path

import pytest

from port.models.lingbot.inputs.prompt import clean
from tests.cli.harness import PROMPT

SCRIPTS = "A café, 森林, лес, غابة, जंगल and 🙂.\r\nThen a quiet walk along the river.\r\n"


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [(mark, encoding) for mark in ("", "\ufeff") for encoding in ("utf-8", "utf-16-le", "utf-16-be")]
    + [("\ufeff", "utf-32-le")],
)
def test_a_prompt_file_in_any_unicode_encoding(studio, mark, encoding):
    Path("idée.txt").write_bytes((mark + SCRIPTS).encode(encoding))
    prompt = studio.generate("--prompt-file", "idée.txt").prompt
    assert prompt == SCRIPTS
    assert clean(prompt) == "A café, 森林, лес, غابة, जंगल and 🙂. Then a quiet walk along the river."


@pytest.mark.parametrize(("flags", "expected"), [([], PROMPT), (["--prompt", "Snow"], "Snow"), (["--prompt", ""], "")])
def test_the_flag_comes_before_the_example_folder(studio, flags, expected):
    assert studio.generate(*flags).prompt == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (PROMPT.encode("cp1252"), "UTF-8"),
        (b"binary\0data", "UTF-8"),
        ("Лес".encode("utf-16-le"), "UTF-8"),
        (rb"{\rtf1\ansi\ansicpg1252 A forest.}", "rich text"),
        (b"word " * 300_000, "1 MiB"),
    ],
    ids=["code page", "binary", "unmarked Cyrillic", "TextEdit", "huge"],
)
def test_a_file_that_is_no_prompt_is_refused(studio, content, cause):
    Path("p.txt").write_bytes(content)
    message = studio.refuse("--prompt-file", "p.txt")
    assert "p.txt" in message
    assert cause in message


def test_an_empty_prompt_file_is_warned_of(studio):
    Path("scene/prompt.txt").write_text("\n")
    assert "is empty" in studio.generate().stderr


def test_a_missing_prompt_file_is_refused(studio):
    assert "none.txt: No such file" in studio.refuse("--prompt-file", "none.txt")


def test_two_prompts_are_refused(studio):
    assert "Give one of them" in studio.refuse("--prompt", "a", "--prompt-file", "scene/prompt.txt")
