// The connection, and everything around the view. Text from the server or the user is only ever set as text.

import { steer } from "./controls.js";
import { Player } from "./player.js";

const TAKEN_OVER = 4000;
const RETRY_MS = 1000;
const TAB = Math.random().toString(36).slice(2);

const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map((element) => [element.id, element]));
let socket = null;
let link = "connecting"; // or "open", "lost" or "taken"
let state = null;
let paused = false;
let uploadNote = "";

const player = new Player(ui.view, () => send({ type: "more" }));
const sendKeys = steer(ui.view, document.querySelectorAll("[data-key]"), (message) => {
  if (!paused) send(message);
  else if (message.type === "keys") send({ type: "keys", keys: "" });
});

function send(message) {
  if (socket.readyState === WebSocket.OPEN) socket.send(JSON.stringify(message));
}

function connect() {
  const address = new URL(`stream?tab=${TAB}${link === "lost" ? "&retry" : ""}`, location.href);
  socket = new WebSocket(address.href.replace(/^http/, "ws"));
  socket.onopen = sendKeys;
  socket.onmessage = ({ data }) => (typeof data === "string" ? receive(JSON.parse(data)) : player.receive(data));
  socket.onclose = ({ code }) => {
    link = code === TAKEN_OVER ? "taken" : "lost";
    if (link === "lost") setTimeout(connect, RETRY_MS);
    player.forget();
    render();
  };
}

function receive(message) {
  if (message.type === "chunk") return player.expectChunk(message.frames, message.seconds);
  if (message.type === "still") return player.expectStill();
  if (ui.prompt.value === shownPrompt(state)) ui.prompt.value = message.prompt; // unless it is being edited
  if (JSON.stringify(message.recordings) !== JSON.stringify(state?.recordings)) listRecordings(message.recordings);
  [state, link, player.fps] = [message, "open", message.fps];
  render();
}

// A text box has one kind of line end.
const shownPrompt = (state) => state?.prompt.replace(/\r\n?/g, "\n") ?? "";

// What covers the view, if anything: a message, and perhaps a button's label and action.
function curtain() {
  if (link === "connecting") return ["Connecting…"];
  if (link === "lost") return ["The connection to port play is lost; its terminal may say why. Trying again…"];
  if (link === "taken") return ["This world is being played in another tab.", "Play here", takeOver];
  if (state.status === "empty") return ["Choose or drop a picture to start from.", "Choose a picture…", choose];
  if (state.status === "failed") return [state.error, "Start again", reset];
  if (paused) return ["Paused", "Resume", togglePause];
  if (state.status === "starting") return ["Starting the world…"];
  return [];
}

function render() {
  const [message, label, action] = curtain();
  const open = link === "open";
  player.playing = open && !paused && ["starting", "running"].includes(state.status);
  ui.curtain.hidden = !message;
  ui.curtain.classList.toggle("failed", open && state.status === "failed");
  write(ui.message, message);
  ui.patience.hidden = !(player.playing && state.status === "starting");
  ui.remedy.hidden = !label;
  write(ui.remedy, label);
  ui.remedy.onclick = action;
  ui.controls.disabled = !open;
  if (message) document.exitPointerLock?.();
  if (!state) return;
  write(ui.name, state.name);
  write(ui.note, uploadNote || state.note);
  write(ui.pause, paused ? "Resume" : "Pause");
  write(ui.record, state.recording ? `Stop · ${duration(state.recorded)}` : "Record");
  ui.record.ariaPressed = state.recording;
  ui.apply.disabled = ui.prompt.value === shownPrompt(state);
}

function renderFigures() {
  const rate = (fps) => (fps === null ? "–" : `${fps.toFixed(fps >= 100 ? 0 : fps > 0 && fps < 1 ? 2 : 1)} fps`);
  write(ui.size, ui.view.width ? `${ui.view.width}×${ui.view.height}` : "–");
  write(ui.generated, rate(player.generatedRate));
  write(ui.shown, rate(player.shownRate));
  ui.waiting.hidden = !(player.stalled && ui.curtain.hidden);
}

// Setting the same text again would drop a selection, and make a screen reader repeat it.
function write(element, text = "") {
  if (element.textContent !== text) element.textContent = text;
}

const duration = (seconds) => `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;

function listRecordings(recordings) {
  const items = recordings.map(({ name, seconds }) => {
    const [item, anchor] = [document.createElement("li"), document.createElement("a")];
    Object.assign(anchor, { href: `recordings/${encodeURIComponent(name)}`, download: name, textContent: name });
    item.append(anchor, ` ${seconds.toFixed(1)} s`);
    return item;
  });
  ui.recordings.replaceChildren(...items.reverse());
}

function takeOver() {
  link = "connecting";
  connect();
  render();
}

function togglePause() {
  paused = !paused;
  sendKeys();
  render();
}

function choose() {
  ui.file.click();
}

function reset() {
  [paused, uploadNote] = [false, ""];
  send({ type: "reset" });
  render();
}

async function upload(file) {
  if (!file || link !== "open") return;
  uploadNote = `Reading ${file.name}…`;
  render();
  try {
    const response = await fetch("picture", { method: "POST", body: file });
    uploadNote = response.ok ? "" : `${file.name}: ${await response.text()}`;
    paused &&= !response.ok;
  } catch {
    uploadNote = `${file.name} could not be sent. It may be a folder, or too large.`;
  }
  render();
}

ui.pause.onclick = togglePause;
ui.reset.onclick = reset;
ui.choose.onclick = choose;
ui.record.onclick = () => {
  uploadNote = "";
  send({ type: "record", on: !state.recording });
};
ui.file.onchange = () => {
  upload(ui.file.files[0]);
  ui.file.value = ""; // so that the same file can be chosen again
};
addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
addEventListener("drop", (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  upload(event.dataTransfer.files[0]);
});
addEventListener("paste", ({ clipboardData, target }) => {
  // Office programs put a picture of the text beside the text.
  if (target !== ui.prompt || !clipboardData.types.includes("text/plain")) upload(clipboardData.files[0]);
});

ui.prompting.onsubmit = (event) => {
  event.preventDefault();
  uploadNote = "";
  send({ type: "prompt", text: ui.prompt.value });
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

setInterval(renderFigures, 200);
connect();
