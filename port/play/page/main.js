// What the page does with the server's messages and the player's buttons.

import { Connection } from "./connection.js";
import { steer } from "./controls.js";
import { showChanges, showControls, showCurtain, showFigures, ui } from "./panel.js";
import { KeptUpload, offerPictures, upload } from "./pictures.js";
import { Player } from "./player.js";

const LOST = "The connection to port play is lost; its terminal may say why. Trying again…";
const MOVED = "port play was restarted and printed a new address. Enter it here to keep your prompt and picture.";

let state = null; // the server's
let paused = false;
let restoring = false;
let notice = ""; // the page's own, shown before the server's note

const kept = new KeptUpload();
const player = new Player(ui.view, () => connection.send({ type: "more" }));
const connection = new Connection({ opened, message: receive, picture: (blob) => player.receive(blob), closed });
const sendKeys = steer(ui.view, document.querySelectorAll("[data-key]"), (message) => {
  if (!paused || message.type === "cancel") connection.send(message);
  else if (message.type === "keys") connection.send({ type: "keys", keys: "" });
});

function opened(first, restarted) {
  if (state && restarted) restore(state, first);
  setPaused(state ? paused : first.paused);
}

function closed() {
  player.forget();
  render();
}

function receive(message) {
  if (message.type === "chunk") return player.expectChunk(message.frames, message.seconds);
  if (message.type === "still") return player.expectStill();
  showChanges(state, message);
  kept.follow(message.picture);
  [state, player.fps] = [message, message.fps];
  render();
}

// Give a restarted server the prompt and the picture that the last had, unless its command line names new ones.
async function restore(before, now) {
  const source = before.given.picture === now.given.picture ? before.picture?.source : "given";
  const prompt = before.given.prompt === now.given.prompt ? before.prompt : now.prompt;
  notice = `port play was restarted, so the world begins again.${before.recording ? " The recording has ended." : ""}`;
  if (source === "example") connection.send({ type: "example" });
  if (source === "example" || prompt !== now.prompt) connection.send({ type: "prompt", text: prompt });
  if (source !== "upload") return;
  restoring = true;
  const file = await kept.file;
  const failure = file ? await upload(file, "Your picture") : "Choose your picture again.";
  [restoring, notice] = [false, `${notice} ${failure}`.trim()];
  render();
}

function curtain() {
  const { link } = connection;
  if (link === "lost") return { message: LOST };
  if (link === "moved") return { message: MOVED, label: "Enter the address…", action: askAddress };
  if (link === "taken") return { message: "This world is being played in another tab.", label: "Play here", action: takeOver };
  if (link === "connecting" || restoring || !state) return { message: "Connecting…" };
  if (state.status === "empty") return { message: "Choose or drop a picture to start from.", label: "Choose a picture…", action: choose };
  if (state.status === "failed") return { message: state.error, label: "Start again", action: reset, failed: true };
  if (paused) return { message: "Paused", label: "Resume", action: () => setPaused(false) };
  if (state.status === "starting") return { message: "Starting the world…", slow: true };
  return {};
}

function render() {
  const { open } = connection;
  player.playing = open && !paused && !restoring && ["starting", "running"].includes(state?.status);
  showCurtain(curtain());
  if (state) showControls(state, { open, paused, notice });
}

function takeOver() {
  connection.takeOver();
  render();
}

function askAddress() {
  const token = window.prompt("The address that port play printed:")?.match(/:\d+\/([\w-]+)/)?.[1];
  if (token) connection.moveTo(token);
  render();
}

function setPaused(on) {
  paused = on;
  connection.send({ type: "pause", on });
  sendKeys();
  render();
}

// Something that the player asks for, which makes the last notice stale.
function command(message) {
  notice = "";
  connection.send(message);
}

function startAgain(type) {
  command({ type });
  setPaused(false);
}

function reset() {
  startAgain("reset");
}

function choose() {
  ui.file.click();
}

async function usePicture(file) {
  if (!file || !connection.open) return;
  notice = `Reading ${file.name}…`;
  render();
  notice = await upload(file, file.name);
  setPaused(paused && Boolean(notice));
}

offerPictures(ui.file, ui.prompt, usePicture);
ui.pause.onclick = () => setPaused(!paused);
ui.reset.onclick = reset;
ui.example.onclick = () => startAgain("example");
ui.choose.onclick = choose;
ui.record.onclick = () => command({ type: "record", on: !state.recording });
ui.cancel.onclick = () => connection.send({ type: "cancel" });

ui.quality.onchange = ui.precision.onchange = () => {
  const again = ui.quality.value === "again";
  if (again) ui.quality.value = "auto";
  command({ type: "quality", quality: ui.quality.value, precision: ui.precision.value, again });
  setPaused(false);
  ui.view.focus(); // or the keys that steer would pick from the list
};

ui.prompting.onsubmit = (event) => {
  event.preventDefault();
  command({ type: "prompt", text: ui.prompt.value });
  ui.view.focus();
};
ui.prompt.oninput = render;
ui.prompt.onkeydown = (event) => {
  if (event.isComposing) return;
  if (event.key === "Escape") ui.view.focus();
  if (event.key === "Enter" && !event.shiftKey) {
    event.preventDefault();
    ui.prompting.requestSubmit();
  }
};

// A click leaves the focus on the view, or Space and Enter would press the button again. Tab still reaches it.
addEventListener("mousedown", (event) => {
  if (!event.target.closest?.("button, summary, a")) return;
  event.preventDefault();
  ui.view.focus({ preventScroll: true });
});

setInterval(() => showFigures(player), 200);
