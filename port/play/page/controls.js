// The keyboard, the mouse and the buttons that stand for keys, as `keys` and `look` messages.

// By position, so that other layouts have them under the same fingers.
const KEYS = {
  KeyW: "w", KeyA: "a", KeyS: "s", KeyD: "d",
  KeyI: "i", KeyJ: "j", KeyK: "k", KeyL: "l",
  ArrowUp: "i", ArrowLeft: "j", ArrowDown: "k", ArrowRight: "l",
};
const DEGREES_PER_PIXEL = 0.08;

export function steer(view, buttons, send) {
  const down = new Map(); // from a key's code or a pointer's id to the letter that it holds

  function publish() {
    const keys = new Set(down.values());
    for (const button of buttons) button.classList.toggle("down", keys.has(button.dataset.key));
    send({ type: "keys", keys: [...keys].join("") });
  }

  function press(source, key) {
    down.set(source, key);
    publish();
  }

  function lift(source) {
    if (down.delete(source)) publish();
  }

  function liftAll() {
    down.clear();
    publish();
  }

  const isTyping = (event) => event.target instanceof HTMLTextAreaElement;

  addEventListener("keydown", (event) => {
    if (event.key === "Meta") liftAll(); // macOS reports no release while it is down
    if (!(event.code in KEYS) || isTyping(event) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    if (!down.has(event.code)) press(event.code, KEYS[event.code]);
  });
  addEventListener("keyup", (event) => lift(event.code));
  addEventListener("focusin", (event) => isTyping(event) && liftAll());
  addEventListener("blur", liftAll);
  document.addEventListener("visibilitychange", liftAll);

  for (const button of buttons) {
    button.addEventListener("pointerdown", (event) => {
      button.setPointerCapture(event.pointerId);
      press(event.pointerId, button.dataset.key);
    });
    button.addEventListener("lostpointercapture", (event) => lift(event.pointerId));
    button.addEventListener("contextmenu", (event) => event.preventDefault()); // which a long touch opens
  }
  addEventListener("contextmenu", (event) => event.defaultPrevented || liftAll());

  const look = (x, y) => (x || y) && send({ type: "look", right: x * DEGREES_PER_PIXEL, up: -y * DEGREES_PER_PIXEL });
  let dragged = null;
  view.addEventListener("pointerdown", (event) => {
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
  // A browser refuses for a moment after Esc, and dragging still works.
  view.addEventListener("dblclick", () => view.requestPointerLock?.()?.catch(() => {}));

  return publish;
}
