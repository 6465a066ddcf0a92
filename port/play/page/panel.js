// Everything around the view. Text from the server or the user is only ever set as text.

export const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map((element) => [element.id, element]));

const SYMBOLS = { w: "W", a: "A", s: "S", d: "D", i: "↑", j: "←", k: "↓", l: "→" };
const QUEUE_SHOWN = 6;

// What covers the view, if anything: a message, and perhaps a button.
export function showCurtain({ message, label, action, failed = false, slow = false }) {
  ui.curtain.hidden = !message;
  ui.curtain.classList.toggle("failed", failed);
  write(ui.message, message);
  ui.patience.hidden = !slow;
  ui.remedy.hidden = !label;
  write(ui.remedy, label);
  ui.remedy.onclick = action;
  if (message) document.exitPointerLock?.();
}

// What changes only now and then, when the state `before` gives way to `state`.
export function showChanges(before, state) {
  const changed = (key) => JSON.stringify(before?.[key]) !== JSON.stringify(state[key]);
  if (ui.prompt.value === asShown(before?.prompt ?? "")) ui.prompt.value = state.prompt; // unless it is being edited
  if (changed("recordings")) listRecordings(state.recordings);
  if (changed("looks")) listLooks(state.looks);
  if (changed("quality")) showQuality(state.quality);
}

export function showControls(state, { open, paused, notice }) {
  ui.controls.disabled = ui.quality.disabled = ui.precision.disabled = !open;
  write(ui.name, state.name);
  write(ui.note, [notice, state.note].filter(Boolean).join(" "));
  write(ui.pause, paused ? "Resume" : "Pause");
  write(ui.record, state.recording ? `Stop · ${duration(state.recorded)}` : "Record");
  ui.record.ariaPressed = state.recording;
  ui.example.hidden = !state.example;
  ui.apply.disabled = ui.prompt.value === asShown(state.prompt);
  showQueue(open ? state.queued : []);
}

export function showFigures(player) {
  const rate = (fps) => (fps === null ? "–" : `${fps.toFixed(fps >= 100 ? 0 : fps > 0 && fps < 1 ? 2 : 1)} fps`);
  write(ui.size, ui.view.width ? `${ui.view.width}×${ui.view.height}` : "–");
  write(ui.generated, rate(player.generatedRate));
  write(ui.shown, rate(player.shownRate));
  ui.waiting.hidden = !(player.stalled && ui.curtain.hidden);
}

// Each list's first entry is auto, and says what that came to.
function showQuality(quality) {
  ui.choosing.hidden = !quality;
  for (const name of quality ? ["quality", "precision"] : []) {
    const [asked, chosen] = [quality.asked[name], quality.chosen?.[name]];
    ui[name].value = asked;
    write(ui[name].options[0], asked === "auto" && chosen ? `auto: ${chosen}` : "auto");
  }
}

function showQueue(queued) {
  const symbols = (press) => (press === "mouse" ? "turn" : [...press].map((key) => SYMBOLS[key]).join(""));
  const words = queued.slice(0, QUEUE_SHOWN).map(symbols);
  if (queued.length > QUEUE_SHOWN) words.push(`+${queued.length - QUEUE_SHOWN}`);
  ui.queue.hidden = !queued.length;
  write(ui.queued, words.join(" "));
}

function listRecordings(recordings) {
  const items = recordings.map(({ name, seconds }) => {
    const link = element("a", name);
    Object.assign(link, { href: `recordings/${encodeURIComponent(name)}`, download: name });
    return element("li", link, ` ${seconds.toFixed(1)} s`);
  });
  ui.recordings.replaceChildren(...items.reverse());
}

function listLooks(looks) {
  const names = Object.keys(looks);
  ui.words.hidden = !names.length;
  write(ui.looks, new Intl.ListFormat("en-GB").format(names));
  ui.synonyms.replaceChildren(...names.map((name) => element("li", element("b", name), `: ${looks[name].join(", ")}`)));
}

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

// Setting the same text again would drop a selection, and make a screen reader repeat it.
function write(target, text = "") {
  if (target.textContent !== text) target.textContent = text;
}

// A text box has one kind of line end.
const asShown = (prompt) => prompt.replace(/\r\n?/g, "\n");

const duration = (seconds) => `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;
