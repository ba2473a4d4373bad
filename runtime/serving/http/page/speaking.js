// Speaks the form's text, and keeps the last take.

const clock = () => performance.now() / 1000;

let speech = null; // aborts the latest one

/** The page picks a missing one, as the server names its own only once a speech is complete. */
function chosenSeed() {
  const typed = $("seed").value.normalize("NFKC").trim();
  if (!/^\d*$/.test(typed)) throw new Error(`Seed is "${typed}". Give only digits, or none.`);
  return BigInt(typed || crypto.getRandomValues(new Uint32Array(1))[0]);
}

function speechFields() {
  return {
    input: $("text").value,
    voice: $("voice").value,
    language: $("language").value || null,
    instructions: (!$("instructions-field").hidden && $("instructions").value.trim()) || null,
    speed: $("speed").valueAsNumber || 1,
    response_format: "pcm",
    stream_format: "sse", // whose events say why a speech was cut
  };
}

/** Adds each piece to `pieces` as it comes. */
async function receiveSpeech(seed, player, pieces, signal) {
  const [began, fields] = [clock(), speechFields()];
  const headStart = new HeadStart(began, fields.input, fields.speed);
  const call = await new Call(signal).send("v1/audio/speech", {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: `{"seed":${seed},${JSON.stringify(fields).slice(1)}`, // a Number has only 53 of its bits
  });
  refreshQuietly();
  for await (const samples of call.audio()) {
    const now = clock();
    if (!pieces.length) show("timing", `First audio after ${Math.round((now - began) * 1000)} ms.`);
    pieces.push(samples);
    headStart.add(now, samples.length / SAMPLE_RATE);
    player.add(samples, headStart.startAt - now);
    if (headStart.tooSlow && !$("pace").textContent) {
      show("pace", `The server takes ${headStart.pace.toFixed(1)} s to make a second of speech, ` +
        `so playback waits about ${Math.round(Math.max(headStart.wait, 1))} s to avoid gaps.`);
    }
  }
}

/** Gives its length in words, or nothing if it is silent. The take before it then stays. */
function keepTake(pieces, seed, isComplete) {
  if (!pieces.some((samples) => samples.some(Boolean))) return null;
  const seconds = pieces.reduce((sum, samples) => sum + samples.length, 0) / SAMPLE_RATE;
  const length = `${seconds.toFixed(1)} s`;
  URL.revokeObjectURL($("download").href);
  $("replay").src = $("download").href = URL.createObjectURL(wavFile(pieces));
  $("download").download = `speech-${seed}${isComplete ? "" : "-incomplete"}.wav`;
  show("take-name", `Last take: ${length}, ${isComplete ? "" : "incomplete, "}seed ${seed}`);
  $("take").hidden = false;
  return length;
}

async function speak() {
  const [seed, pieces] = [chosenSeed(), []];
  stop("");
  $("replay").pause();
  const { signal } = (speech = new AbortController());
  const player = new Player((status) => show("status", status));
  signal.onabort = () => player.close();
  enable("stop", true);
  show("timing", "");
  show("pace", "");
  const failure = await receiveSpeech(seed, player, pieces, signal).catch((error) => error);
  const length = keepTake(pieces, seed, !failure);
  if (signal.aborted) return;
  // Whatever did arrive is played to its end.
  const ending = length && !failure ? `Spoke for ${length}.` : "";
  player.finish().then(() => signal.aborted || stop(ending));
  if (failure) throw failure;
  if (!length) {
    show("timing", "");
    throw new Error("There is nothing to say in this text.");
  }
}

function stop(status) {
  if (!isEnabled("stop")) return;
  speech.abort();
  enable("stop", false);
  show("status", status);
}
