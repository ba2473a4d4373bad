// Calls to the server. Paths are relative, to work behind a proxy.

const QUIET_MS = 3000; // of a call, before the server is asked whether it is still there
const PATIENCE_MS = 12000; // for its answer to that

let apiKey = "";

/** `status` is the server's, or 0 if it gave none. */
class ServerError extends Error {
  constructor(message, status = 0) {
    super(message);
    this.status = status;
  }

  get mayPass() {
    return [0, 408, 429].includes(this.status) || this.status >= 500;
  }
}

/** One request. It waits for a busy server for as long as that takes, but not for a dead one. */
class Call {
  #stopper = new AbortController();
  #response;

  constructor(signal) {
    signal?.addEventListener("abort", () => this.#stopper.abort());
  }

  async send(path, { headers = {}, ...options } = {}) {
    // A header holds bytes, and the server reads a key's as UTF-8.
    const key = String.fromCharCode(...new TextEncoder().encode(apiKey));
    if (key) headers.Authorization = `Bearer ${key}`;
    const sent = fetch(path, { headers, cache: "no-store", signal: this.#stopper.signal, ...options });
    const { ok, status } = (this.#response = await this.#wait(sent, "The server cannot be reached."));
    if (ok) return this;
    if (status === 401) {
      throw new ServerError(key ? "That API key is wrong." : "This server needs an API key.", status);
    }
    const reason = (await this.json().catch(() => null))?.error?.message;
    throw new ServerError(reason ?? `The server answered with status ${status}.`, status);
  }

  json() {
    return this.#wait(this.#response.json(), "The server's answer cannot be read.");
  }

  /** The samples in a speech's events. */
  async *audio() {
    const reader = this.#response.body.getReader();
    const brokenOff = "The speech broke off before its end. The server's log may say why.";
    let rest = "";
    for (const decoder = new TextDecoder(); ; ) {
      const { done, value } = await this.#wait(reader.read(), brokenOff);
      if (done) throw new ServerError(brokenOff);
      const events = (rest + decoder.decode(value, { stream: true })).split("\n\n");
      rest = events.pop();
      for (const event of events) {
        const { type, audio, error } = JSON.parse(event.slice("data:".length));
        if (type === "error") throw new ServerError(error.message);
        if (type === "speech.audio.done") return;
        yield new Int16Array(Uint8Array.from(atob(audio), (byte) => byte.charCodeAt()).buffer);
      }
    }
  }

  async #wait(promise, failure) {
    let [waiting, timer] = [true, null];
    const check = async () => {
      const options = { cache: "no-store", signal: AbortSignal.timeout(PATIENCE_MS) };
      const answered = await fetch("health", options).catch(() => false);
      if (!waiting) return;
      if (answered) timer = setTimeout(check, QUIET_MS);
      else this.#stopper.abort((failure = "The server has stopped answering."));
    };
    timer = setTimeout(check, QUIET_MS);
    try {
      return await promise;
    } catch {
      throw new ServerError(failure);
    } finally {
      waiting = false;
      clearTimeout(timer);
    }
  }
}

const request = async (path, options) => (await new Call().send(path, options)).json();
