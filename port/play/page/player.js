// Shows frames at the video's own rate, and asks for each chunk as late as it can without running dry:
// whatever is queued here was made before the keys that are pressed now.

const SPARE_FRAMES = 2;
const SPARE_TIME = 1.15;
const RATE_MS = 3000;
const STALL_MS = 400;

export class Player {
  fps = 16;
  playing = false;
  generatedRate = null;

  #canvas;
  #ask;
  #queue = []; // frames that have been announced; each gets its `picture` once that has come and is decoded
  #awaited = []; // those whose bytes have yet to come
  #stills = 0;
  #askedAt = null;
  #delay = 0; // from asking for a chunk to having its first frame, the network included
  #chunkFrames = 0;
  #due = 0;
  #shown = 0;
  #marks = []; // when each recent chunk began to show

  constructor(canvas, ask) {
    this.#canvas = canvas;
    this.#ask = ask;
    // A hidden tab gets no animation frames, so it stops asking.
    const tick = (now) => {
      requestAnimationFrame(tick);
      if (this.playing) this.#advance(now);
      else this.#marks = [];
    };
    requestAnimationFrame(tick);
    document.addEventListener("visibilitychange", () => (this.#marks = []));
  }

  // Over whole chunks, since a slow model's frames come in bursts.
  get shownRate() {
    if (!this.playing) return 0;
    const [first, last] = [this.#marks[0], this.#marks.at(-1)];
    return first === last ? null : (1000 * (last.shown - first.shown)) / (last.time - first.time);
  }

  get stalled() {
    return this.playing && performance.now() - this.#due > STALL_MS;
  }

  // A new connection owes nothing that the last one was asked for.
  forget() {
    this.#clear();
    this.#askedAt = null;
  }

  expectStill() {
    this.#clear();
    const still = ++this.#stills;
    this.#awaited.push((picture) => (still === this.#stills ? this.#draw(picture) : picture?.close()));
  }

  expectChunk(count, seconds) {
    const askedAt = this.#askedAt;
    this.#askedAt = null;
    this.#chunkFrames = count;
    this.generatedRate = count / seconds;
    for (let index = 0; index < count; index++) {
      const frame = { first: index === 0, picture: undefined };
      this.#queue.push(frame);
      this.#awaited.push((picture) => {
        frame.picture = picture;
        if (frame.first && askedAt !== null) this.#delay = performance.now() - askedAt;
      });
    }
  }

  receive(blob) {
    const deliver = this.#awaited.shift();
    createImageBitmap(blob).then(deliver, () => deliver(null));
  }

  #clear() {
    for (const frame of this.#queue) frame.picture?.close();
    [this.#queue, this.#awaited, this.#marks] = [[], [], []];
  }

  #advance(now) {
    const period = 1000 / this.fps;
    if (now >= this.#due && this.#queue[0]?.picture !== undefined) {
      const frame = this.#queue.shift();
      this.#stills++; // a still that is decoded after this is too late
      this.#draw(frame.picture);
      this.#due = (now - this.#due < period ? this.#due : now) + period; // time lost is not made up by hurrying
      if (frame.first) this.#mark(now);
      this.#shown++;
    }
    const lead = Math.min((SPARE_TIME * this.#delay) / period, this.#chunkFrames) + SPARE_FRAMES;
    if (this.#askedAt === null && this.#queue.length <= lead) {
      this.#askedAt = performance.now();
      this.#ask();
    }
  }

  #mark(time) {
    this.#marks.push({ time, shown: this.#shown });
    while (this.#marks.length > 2 && time - this.#marks[1].time > RATE_MS) this.#marks.shift();
  }

  #draw(picture) {
    if (!picture) return;
    const canvas = this.#canvas;
    if (canvas.width !== picture.width || canvas.height !== picture.height) {
      [canvas.width, canvas.height] = [picture.width, picture.height];
    }
    canvas.getContext("2d").drawImage(picture, 0, 0);
    picture.close();
  }
}
