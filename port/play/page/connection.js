// The WebSocket, and the way back to the server after a lost connection or a restart (see restart.py).

const TAKEN_OVER = 4000;
const RUN_HEADER = "Worldport-Run";
const FIRST_RETRY_MS = 200;
const RETRY_MS = 1000;
const PROBE_MS = 30000;
const TAB = Math.random().toString(36).slice(2);

export class Connection {
  // Or "open", "lost", "taken" by another tab, or "moved": restarted with a token that this page was not told.
  link = "connecting";

  #listener;
  #socket = null;
  #timer = null;
  #successor = null; // the next run's name and token
  #moved = false;

  // `listener` has `opened(state, restarted)` for a connection's first state, `message`, `picture` and `closed`.
  constructor(listener) {
    this.#listener = listener;
    this.#connect();
  }

  get open() {
    return this.link === "open";
  }

  send(message) {
    if (this.#socket.readyState === WebSocket.OPEN) this.#socket.send(JSON.stringify(message));
  }

  takeOver() {
    this.link = "connecting";
    this.#connect();
  }

  // Go on under another token, without loading the page again.
  moveTo(token, options) {
    history.replaceState(null, "", `../${token}/`);
    [this.link, this.#moved] = ["connecting", true];
    this.#connect(options);
  }

  // A page that only retries does not take the world from another tab.
  #connect({ retry = false } = {}) {
    clearTimeout(this.#timer);
    const address = new URL(`stream?tab=${TAB}${retry ? "&retry" : ""}`, location.href);
    this.#socket = new WebSocket(address.href.replace(/^http/, "ws"));
    this.#socket.onmessage = ({ data }) => {
      if (typeof data === "string") this.#receive(JSON.parse(data));
      else this.#listener.picture(data);
    };
    this.#socket.onclose = ({ code }) => this.#closed(code === TAKEN_OVER ? "taken" : "lost");
  }

  #receive(message) {
    if (message.type === "state" && !this.open) {
      // Whoever answers under the old token may be a stranger, and cannot name another successor.
      const restarted = this.#moved;
      if (restarted || !this.#successor) this.#successor = message.successor;
      [this.link, this.#moved] = ["open", false];
      this.#listener.opened(message, restarted);
    }
    this.#listener.message(message);
  }

  #closed(link) {
    const delay = this.open ? FIRST_RETRY_MS : RETRY_MS;
    this.link = link;
    if (link !== "taken") this.#timer = setTimeout(() => this.#probe(), delay);
    this.#listener.closed();
  }

  // A WebSocket does not tell a page why it was refused, so this asks by HTTP first.
  async #probe() {
    const answer = await fetch("./", { method: "HEAD", signal: AbortSignal.timeout(PROBE_MS) }).catch(() => null);
    const run = answer?.headers.get(RUN_HEADER);
    if (this.link !== "lost" && this.link !== "moved") return; // the player has given an address meanwhile
    if (answer?.ok) this.#connect({ retry: true });
    else if (run && run === this.#successor?.name) this.moveTo(this.#successor.token, { retry: true });
    else this.#closed(run ? "moved" : "lost");
  }
}
