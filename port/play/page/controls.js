// The keyboard, the mouse and the buttons that stand for keys, as `keys`, `look` and `cancel` messages.

// By position, so that other layouts have them under the same fingers.
const KEYS = {
  KeyW: "w", KeyA: "a", KeyS: "s", KeyD: "d",
  KeyI: "i", KeyJ: "j", KeyK: "k", KeyL: "l",
  ArrowUp: "i", ArrowLeft: "j", ArrowDown: "k", ArrowRight: "l",
};
const DEGREES_PER_PIXEL = 0.08;

// Returns a function that sends the keys that are down once more.
export function steer(view, buttons, send) {
  const held = new Held(buttons, send);
  followKeyboard(held, view, send);
  followButtons(held, buttons);
  followPointer(view, (x, y) => {
    if (x || y) send({ type: "look", right: x * DEGREES_PER_PIXEL, up: -y * DEGREES_PER_PIXEL });
  });
  addEventListener("blur", () => held.liftAll());
  document.addEventListener("visibilitychange", () => held.liftAll());
  addEventListener("contextmenu", (event) => event.defaultPrevented || held.liftAll());
  return () => held.publish();
}

class Held {
  #down = new Map(); // from a key's code or a pointer's id to the letter that it holds
  #buttons;
  #send;

  constructor(buttons, send) {
    this.#buttons = buttons;
    this.#send = send;
  }

  press(source, key) {
    if (this.#down.get(source) === key) return;
    this.#down.set(source, key);
    this.publish();
  }

  lift(source) {
    if (this.#down.delete(source)) this.publish();
  }

  liftAll() {
    this.#down.clear();
    this.publish();
  }

  publish() {
    const keys = new Set(this.#down.values());
    for (const button of this.#buttons) button.classList.toggle("down", keys.has(button.dataset.key));
    this.#send({ type: "keys", keys: [...keys].join("") });
  }
}

function followKeyboard(held, view, send) {
  const isTyping = (event) => event.target instanceof HTMLTextAreaElement;
  addEventListener("keydown", (event) => {
    if (event.key === "Meta") held.liftAll(); // macOS reports no release while it is down
    if (isTyping(event) || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key === "Escape") send({ type: "cancel" });
    if (event.code === "Space" && event.target === view) event.preventDefault(); // which would scroll
    if (!(event.code in KEYS)) return;
    event.preventDefault();
    held.press(event.code, KEYS[event.code]);
  });
  addEventListener("keyup", (event) => held.lift(event.code));
  addEventListener("focusin", (event) => isTyping(event) && held.liftAll());
}

function followButtons(held, buttons) {
  for (const button of buttons) {
    button.addEventListener("pointerdown", (event) => held.press(event.pointerId, button.dataset.key));
    button.addEventListener("contextmenu", (event) => event.preventDefault()); // which a long touch opens
  }
  for (const type of ["pointerup", "pointercancel"]) addEventListener(type, (event) => held.lift(event.pointerId));
}

function followPointer(view, look) {
  let dragged = null;
  let isMouse = false;
  view.addEventListener("pointerdown", (event) => {
    isMouse = event.pointerType === "mouse";
    if (event.button !== 0 || document.pointerLockElement) return;
    view.setPointerCapture(event.pointerId);
    dragged = event;
  });
  view.addEventListener("lostpointercapture", () => (dragged = null));
  view.addEventListener("pointermove", (event) => {
    if (document.pointerLockElement) {
      look(event.movementX, event.movementY);
    } else if (dragged?.pointerId === event.pointerId) {
      look(event.clientX - dragged.clientX, event.clientY - dragged.clientY);
      dragged = event;
    }
  });
  // Only a mouse is captured: a finger has no Esc. A browser refuses for a moment after Esc, and dragging still works.
  view.addEventListener("dblclick", () => isMouse && view.requestPointerLock?.()?.catch(() => {}));
  addEventListener("pointerdown", (event) => event.pointerType === "mouse" || document.exitPointerLock?.());
}
