/** When to start playing so that there are no gaps. cli/head_start.py explains this rule. */
class HeadStart {
  static MOST_BUFFERED = 60;
  static CHUNK_SECONDS = 0.64;
  static MARGIN = 1.03;
  static RESERVE = 0.5;
  static UNAIDED_SECONDS = 50;
  static AIDED = 0.6;
  static AT_ONCE = 0.01;
  static LEAST_LEFT = 5;
  static SLOW_PACE = 1.05;
  static SLOW_AFTER = 2;

  #speed; #expected; #before; #first; #last;
  startAt = -Infinity;
  pace = 0;

  constructor(now, text, speed) {
    const words = text.match(/[\p{N}\p{S}\p{sc=Han}\p{sc=Hira}\p{sc=Kana}\p{sc=Hang}]/gu)?.length ?? 0;
    const [letters, pauses] = [[...text].length - words, text.match(/[,.;:!?](?!\S)/g)?.length ?? 0];
    this.#expected = (0.55 * (0.64 * words + 0.12 * letters) + 0.3 * pauses + 1) / speed;
    this.#speed = speed;
    this.#before = this.#first = this.#last = { time: now, audio: 0 };
  }

  get wait() {
    return this.startAt - this.#first.time;
  }

  get tooSlow() {
    const measured = this.#last.time - this.#first.time;
    return this.pace >= HeadStart.SLOW_PACE && measured >= HeadStart.SLOW_AFTER;
  }

  add(now, seconds) {
    const { MOST_BUFFERED, CHUNK_SECONDS, MARGIN, RESERVE, AT_ONCE, LEAST_LEFT } = HeadStart;
    const mark = { time: now, audio: this.#last.audio + seconds };
    if (now > this.startAt + this.#last.audio - this.#before.audio) {
      [this.#before, this.#first, this.startAt] = [this.#last, mark, Infinity];
    } else if (now - this.#first.time < AT_ONCE) {
      this.#first = { ...this.#first, audio: mark.audio };
    }
    this.#last = mark;
    const since = mark.audio > this.#first.audio ? this.#first : this.#before;
    this.pace = (now - since.time) / (mark.audio - since.audio);
    if (now >= this.startAt) return;
    const left = Math.max(this.#expected - mark.audio, this.#before.audio ? LEAST_LEFT : 0);
    const [buffered, pace] = [mark.audio - this.#before.audio, this.pace * MARGIN];
    const [load, lag] = [Math.min(pace, 1), Math.max(pace - 1, 0)];
    const aided = this.#before.audio ? 0 : Math.max(left + buffered - HeadStart.UNAIDED_SECONDS, 0);
    const behind = lag * Math.max(left - aided, 0) + Math.max(HeadStart.AIDED * pace - 1, 0) * aided;
    const needed = load * CHUNK_SECONDS / this.#speed + load ** 3 * RESERVE + behind;
    this.startAt = now + Math.max(Math.min(needed - buffered, pace * (MOST_BUFFERED - buffered)), 0);
  }
}
