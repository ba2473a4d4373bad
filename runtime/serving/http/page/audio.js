// Samples are Int16Arrays here, as the server's `pcm` has them.

const SAMPLE_RATE = 24000;
const LEAD = 0.1; // seconds, so that a start is not past when the audio thread sees it

/** Plays samples back to back, once their wait is over, and tells `report` what it is doing. */
class Player {
  // At any other rate, each chunk would be resampled alone, and its edges would click.
  #context = new AudioContext({ sampleRate: SAMPLE_RATE });
  #end = 0; // in samples
  #held = [];
  #timer;
  #report;
  #played = Promise.resolve();

  constructor(report) {
    this.#report = report;
    report("Waiting for audio…");
  }

  /** The `wait`, in seconds, replaces that of all the samples that are still held. */
  add(samples, wait) {
    this.#held.push(samples);
    if (wait <= 0) return this.#release();
    this.#report("Buffering…");
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#release(), wait * 1000);
  }

  /** No more will come. It resolves once all has been played. */
  finish() {
    this.#release();
    this.#report = () => {};
    return this.#played;
  }

  close() {
    this.#held = [];
    this.finish();
    this.#context.close();
  }

  #release() {
    clearTimeout(this.#timer);
    if (this.#held.length) this.#report("Playing…");
    for (const samples of this.#held.splice(0)) this.#schedule(samples);
  }

  #schedule(samples) {
    const context = this.#context;
    const buffer = context.createBuffer(1, samples.length, SAMPLE_RATE);
    buffer.copyToChannel(Float32Array.from(samples, (value) => value / 32768), 0);
    if (this.#end <= context.currentTime * SAMPLE_RATE) {
      this.#end = Math.ceil((context.currentTime + LEAD) * SAMPLE_RATE);
    }
    const source = new AudioBufferSourceNode(context, { buffer });
    source.connect(context.destination);
    source.start(this.#end / SAMPLE_RATE);
    const end = (this.#end += samples.length);
    this.#played = new Promise((resolve) => { source.onended = resolve; }).then(() => {
      if (end === this.#end && !this.#held.length) this.#report("Waiting for audio…");
    });
  }
}

function wavFile(pieces) {
  const pcm = new Blob(pieces);
  const u16 = (...values) => new Uint16Array(values);
  const u32 = (...values) => new Uint32Array(values);
  const [integers, channels, width] = [1, 1, 2];
  const format = [u16(integers, channels), u32(SAMPLE_RATE, SAMPLE_RATE * width), u16(width, 16)];
  const header = ["RIFF", u32(36 + pcm.size), "WAVEfmt ", u32(16), ...format, "data", u32(pcm.size)];
  return new Blob([...header, pcm], { type: "audio/wav" });
}
