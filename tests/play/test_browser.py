"""The page, in headless Chromium. Without one these are skipped, unless WORLDPORT_REQUIRE names `browser`."""

import functools
import os
import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from port import World
from port.errors import NonFiniteError
from port.io.image import read_image
from port.models.lingbot.inputs.folders import find_image, find_prompt
from port.models.lingbot.inputs.trained import Trained
from port.play.game import Example
from port.play.measuring import Choice
from port.play.steering import TAP_SECONDS
from tests.cli.harness import read_video
from tests.conftest import device_for
from tests.play.cards import Card, ladder_of
from tests.play.harness import PATIENCE, PICTURE, png, served, until

MARKUP = "<img src=x onerror=alert(1)> & </textarea> é 世界"
KEEP_WHAT_IS_SHOWN = """
window.shown = [];
const draw = CanvasRenderingContext2D.prototype.drawImage;
CanvasRenderingContext2D.prototype.drawImage = function (...args) {
  draw.apply(this, args);
  shown.push(this.getImageData(0, 0, this.canvas.width, this.canvas.height));
};
"""
MOVE_ONCE_CAPTURED = """
// Headless Chromium makes up the movements of a captured mouse, so ours takes their place.
addEventListener("pointermove", (event) => event.isTrusted && event.stopPropagation(), true);
document.addEventListener("pointerlockchange", () => {
  document.pointerLockElement?.dispatchEvent(new PointerEvent("pointermove", { movementX: -150 }));
  document.exitPointerLock();
});
"""
AS_TEXT = "shown.map(({ height, width, data }) => [height, width, data.join()])"
OUT_OF_REACH = """
[...document.querySelectorAll("footer button, textarea, summary")].filter((control) => {
  const { left, top, right, bottom } = control.getBoundingClientRect();
  const onTop = control.contains(document.elementFromPoint((left + right) / 2, (top + bottom) / 2));
  return !onTop || left < 0 || top < 0 || right > innerWidth || bottom > innerHeight;
}).map((control) => control.textContent)
"""
TOY = {
    "trained": Trained(size=(128, 80), looks={"day": ["noon"], "night": ["moon"]}),
    "example": Example(PICTURE, "day"),
}

expect.set_options(timeout=1000 * PATIENCE)


@pytest.fixture(scope="module")
def browser():
    script = Path(__file__).parents[2] / "scripts" / "browser.sh"
    if not (path := subprocess.run([script, "find"], capture_output=True, text=True).stdout.strip()):
        required = "browser" in os.environ.get("WORLDPORT_REQUIRE", "").split(",")
        (pytest.fail if required else pytest.skip)("There is no Chromium. `make browser` installs one.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser):
    """Opens a tab. No tab may raise an error, or fetch from anywhere but its own address."""
    context, faults = browser.new_context(viewport={"width": 800, "height": 500}, has_touch=True), []
    context.set_default_timeout(1000 * PATIENCE)
    context.add_init_script(KEEP_WHAT_IS_SHOWN)

    def visit(url):
        page, origin = context.new_page(), url.rsplit("/", 2)[0] + "/"
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(origin) or faults.append(request.url))
        page.goto(url)
        expect(page.locator("#reset")).to_be_enabled()
        return page

    yield visit
    context.close()
    assert not faults


@contextmanager
def tunnel(port):
    """Forwards another local port to `port`, as `ssh -L` does. Yields it, and a function that cuts every connection."""
    ends = []

    def pump(source, target):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def accept():
        with suppress(OSError):
            while near := listening.accept()[0]:
                ends.extend([near, far := socket.create_connection(("127.0.0.1", port))])
                for pair in [(near, far), (far, near)]:
                    threading.Thread(target=pump, args=pair, daemon=True).start()

    def cut(*others):
        for end in [*others, *ends]:
            with suppress(OSError), end:
                end.shutdown(socket.SHUT_RDWR)

    listening = socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=accept, daemon=True).start()
    try:
        yield listening.getsockname()[1], cut
    finally:
        cut(listening)


def built_in():
    world = World(device=device_for("portable"))
    example = world.checkpoint.example
    settings = replace(world.checkpoint.defaults, timestep_indices=(0,))  # one of four is enough to see a turn
    image, prompt = read_image(find_image(example)), find_prompt(example)
    return {
        "begin": functools.partial(world.live, settings=settings),
        "image": image,
        "prompt": prompt,
        "settings": settings,
    }


def slide(frames):
    """How far the picture moves right in a frame, as a share of its width; 0 if the opposite fits about as well."""
    frames, width = frames.astype(float), frames.shape[2]
    reach = width // 12
    errors = {
        shift: np.square(np.roll(frames[:-1], shift, axis=2) - frames[1:])[:, :, reach:-reach].mean()
        for shift in range(-reach, reach + 1)
    }
    best = min(errors, key=errors.get)
    return best / width if errors[best] < 0.75 * errors[-best] else 0


def bearing(server):
    """Degrees that the camera has turned right and up."""
    x, y, z = functools.reduce(np.matmul, (move for step in server.steps for move in step.poses), np.eye(4))[:3, 2]
    return np.degrees([np.arctan2(x, z), np.arcsin(-y)])


def test_the_left_and_right_keys_turn_the_built_in_world_opposite_ways(visit, tmp_path, trained_by_default):
    """The world is held up until each key is down, so that two chunks are enough, however slow they are."""
    left, right, begun, done = (threading.Event() for _ in range(4))

    def before_step(index):
        begun.set()
        if index < 2:
            return right.wait(PATIENCE)
        done.wait(PATIENCE)
        raise NonFiniteError("The test is over.")

    def hold(key, letter, then):
        page.keyboard.down(key)
        until(lambda: server.held() == letter)
        time.sleep(TAP_SECONDS)
        then.set()

    with served(tmp_path, **built_in()) as server:
        server.before_start, server.before_step = lambda: left.wait(PATIENCE), before_step
        page = visit(server.url)
        hold("ArrowLeft", "j", left)
        begun.wait(PATIENCE)
        page.keyboard.up("ArrowLeft")
        hold("ArrowRight", "l", right)
        until(lambda: len(server.steps) == 2)
        first, second = (len(step.frames) for step in server.steps)
        until(lambda: page.evaluate("shown.length") > first + second)  # the picture is shown first
        kept = page.evaluate(AS_TEXT)[-first - second :]
        done.set()
    shown = np.stack([np.fromstring(text, np.uint8, sep=",").reshape(h, w, 4) for h, w, text in kept])
    # 2° a frame through a lens of 80° is 2% of the width.
    assert slide(shown[:first]) > 0.01
    assert slide(shown[first - 1 :]) < -0.01


def test_the_mouse_turns_the_camera_when_dragged_or_captured(visit, server):
    page = visit(server.url)
    expect(page.locator("#curtain")).to_be_hidden()
    page.mouse.move(100, 100)
    page.mouse.move(300, 200)
    page.mouse.down()
    page.mouse.move(400, 150, steps=3)
    page.mouse.up()
    page.mouse.move(300, 200)
    until(lambda: np.allclose(bearing(server), [8, 4], atol=0.01))
    page.evaluate(MOVE_ONCE_CAPTURED)
    page.mouse.dblclick(300, 200)
    until(lambda: np.allclose(bearing(server), [-4, 4], atol=0.01))


def test_keys_do_not_stick_and_typing_does_not_steer(visit, server):
    page = visit(server.url)
    expect(page.locator("#prompt")).to_have_value("day")
    page.click("#prompt")
    page.keyboard.type(" wasd")
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("Enter")
    until(lambda: server.steps and server.steps[-1].prompt == "day wasd")
    assert all(np.allclose(step.poses, np.eye(4)) for step in server.steps)
    for key, leave in [("w", "dispatchEvent(new Event('blur'))"), ("a", "document.querySelector('#prompt').focus()")]:
        page.keyboard.down(key)
        until(lambda key=key: server.held() == key)
        page.evaluate(leave)
        until(lambda: not server.held())


def test_a_fast_world_stays_just_ahead_of_the_screen_and_waits_for_a_pause(visit, server):
    page = visit(server.url)

    def ahead():
        return sum(len(step.frames) for step in server.steps) - page.evaluate("shown.length")

    until(lambda: ahead() > 2 * 8 + 2 or len(server.steps) >= 4)
    expect(page.locator("#generated")).to_contain_text("fps")
    expect(page.locator("#shown")).to_contain_text("fps")
    assert 0 < float(page.inner_text("#shown").split()[0]) < 19  # 16, give or take a frame at each end
    page.click("#pause")
    expect(page.locator("#shown")).to_have_text("0.0 fps")
    page.wait_for_timeout(300)
    assert ahead() <= 2 * 8 + 2


def test_a_visit_through_a_tunnel_from_no_picture_to_a_downloaded_recording(visit, tmp_path):
    def fail(_):
        raise NonFiniteError(MARKUP)

    with served(tmp_path, image=None, prompt=MARKUP) as server, tunnel(server.port) as (port, cut):
        page = visit(f"http://localhost:{port}/{server.token}/")
        expect(page.locator("#prompt")).to_have_value(MARKUP)
        expect(page.locator("#name")).to_have_text("<b>test</b>")
        page.set_input_files("#file", {"name": "<i>.png", "mimeType": "image/png", "buffer": b"text"})
        expect(page.locator("#note")).to_contain_text("<i>.png: That file is not a picture")
        page.click("#record")
        with page.expect_file_chooser() as chooser:
            page.get_by_text("Choose a picture…").click()
        chooser.value.set_files({"name": "a.png", "mimeType": "image/png", "buffer": png(200, 200)})
        expect(page.locator("#curtain")).to_be_hidden()
        expect(page.locator("#size")).to_have_text("96×96")

        server.before_step = fail
        expect(page.locator("#message")).to_have_text(MARKUP)
        page.click("#record")
        with page.expect_download() as download:
            page.click("#recordings a")
        assert read_video(download.value.path()).shape == (8 * len(server.steps) - 3, 96, 96, 3)

        cut()
        expect(page.locator("#message")).to_contain_text("lost")
        server.before_step = lambda index: None
        page.get_by_text("Start again").click()
        expect(page.locator("#curtain")).to_be_hidden()


def test_the_page_shows_what_auto_chose_and_the_player_can_change_it(visit, tmp_path):
    ladder = ladder_of(Card({Choice("fast", "f16"): 20}))
    with served(tmp_path, ladder.begin, ladder=ladder) as server:
        page = visit(server.url)
        expect(page.locator("#quality option:checked")).to_have_text("auto: fast")
        expect(page.locator("#precision option:checked")).to_have_text("auto: f16")
        page.select_option("#quality", "balanced")
        until(lambda: ladder.describe()["chosen"] == {"quality": "balanced", "precision": "f16"})
        expect(page.locator("#quality option:checked")).to_have_text("balanced")
        expect(page.locator("#view")).to_be_focused()


def test_the_newest_tab_plays_and_the_other_can_take_the_world_back(visit, server):
    first, second = visit(server.url), visit(server.url)
    expect(first.locator("#message")).to_contain_text("another tab")
    expect(second.locator("#curtain")).to_be_hidden()
    first.get_by_text("Play here").click()
    expect(second.locator("#message")).to_contain_text("another tab")
    expect(first.locator("#curtain")).to_be_hidden()
    assert len(server.starts) == 1


def test_a_paused_page_keeps_all_it_has_through_a_reload_and_restarts(visit, tmp_path, state_home, caplog):
    caplog.set_level("INFO", "port")  # as the command line does

    def assert_restored(server):
        expect(page.locator("#note")).to_contain_text("restarted")
        expect(page.locator("#message")).to_have_text("Paused")
        expect(page.locator("#prompt")).to_have_value("day and night")
        assert (page.url, server.session.picture.file, server.starts) == (server.url, png(200, 200), [])

    with served(tmp_path, **TOY) as first:
        page = visit(first.url)
        page.fill("#prompt", "day and night")
        page.click("#apply")
        page.set_input_files("#file", {"name": "a.png", "mimeType": "image/png", "buffer": png(200, 200)})
        expect(page.locator("#note")).to_contain_text("cropped")
        page.click("#record")
        until(lambda: first.session.recorder.frames)
        page.click("#pause")
        until(lambda: first.session._paused)
        with page.expect_request_finished(lambda request: request.url.endswith("/picture")):
            page.reload()
        expect(page.locator("#message")).to_have_text("Paused")
    with served(tmp_path, port=first.port, **TOY) as second:
        assert_restored(second)
        with page.expect_download() as download:
            page.locator("#recordings a").last.click()
        assert read_video(download.value.path()).shape[1:] == (80, 128, 3)
    shutil.rmtree(state_home)
    with served(tmp_path, port=first.port, **TOY) as third:
        page.on("dialog", lambda dialog: dialog.accept(third.url))
        page.get_by_text("Enter the address…").click()
        assert_restored(third)
        page.click("#remedy")
        until(lambda: third.steps and third.steps[0].prompt == "day and night")
        page.click("#example")
        expect(page.locator("#prompt")).to_have_value("day")


def test_the_buttons_can_be_reached_and_tapped_and_space_does_not_press_them(visit, tmp_path):
    begun, allowed = threading.Event(), threading.Event()
    with served(tmp_path, **TOY) as server:
        page = visit(server.url)
        expect(page.locator("#curtain")).to_be_hidden()
        expect(page.locator("#words")).to_contain_text("day and night")
        for width, height in [(320, 568), (568, 280), (390, 664), (844, 340)]:
            page.set_viewport_size({"width": width, "height": height})
            assert page.evaluate(OUT_OF_REACH) == [], (width, height)
        page.click("#reset")
        page.keyboard.press("Space")
        until(lambda: len(server.starts) > 1 and server.session._latest is not None)
        server.before_step = lambda _: (begun.set(), allowed.wait(PATIENCE))
        begun.wait(PATIENCE)
        for _ in range(2):
            page.touchscreen.tap(422, 100)
        page.dispatch_event("#view", "dblclick")  # as a phone does then
        for key in "jlw":
            page.tap(f"[data-key={key}]")
        expect(page.locator("#queued")).to_have_text("← → W")
        assert (page.evaluate("document.pointerLockElement"), server.session._resets) == (None, 1)
        allowed.set()
        expect(page.locator("#queue")).to_be_hidden()
    assert sum(not np.allclose(move, np.eye(4)) for step in server.steps for move in step.poses) == 3
