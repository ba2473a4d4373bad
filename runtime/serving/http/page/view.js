// What the page shows of the server's model and voices, and how that is kept fresh.

const $ = (id) => document.getElementById(id);
const show = (id, text) => { $(id).textContent = text; };

/** Unlike `disabled`, this leaves a button the keyboard's focus. */
const enable = (id, enabled) => $(id).setAttribute("aria-disabled", !enabled);
const isEnabled = (id) => $(id).getAttribute("aria-disabled") !== "true";

let deletable = new Set(); // the ids of cloned voices
let [refreshesBegun, refreshShown] = [0, 0];

/** `options` are pairs of a value and a label. The choice stays, or the user is told. */
function offer(id, options) {
  const list = $(id);
  const [before, [chosen]] = [[...list.options].map((x) => [x.value, x.label]), list.selectedOptions];
  if (JSON.stringify(before) === JSON.stringify(options)) return; // an open list would close
  const option = ([value, label]) => new Option(label, value, false, value === chosen?.value);
  list.replaceChildren(...options.map(option));
  if (chosen && list.value !== chosen.value) {
    show("gone", `The server no longer has the ${id} ${chosen.label}.`);
  }
}

function noteChoice() {
  $("delete").hidden = !deletable.has($("voice").value);
}

/** Gives the model's details. */
async function refresh() {
  const turn = ++refreshesBegun;
  const [models, voices] = await Promise.all([request("v1/models"), request("v1/audio/voices")]);
  const [{ id, languages, cloning, instructions, words }] = models.data;
  if (turn > refreshShown) {
    refreshShown = turn;
    show("model", id);
    show("words", words ? `This demo voice knows only these words: ${words.join(", ")}.` : "");
    offer("voice", voices.data.map((voice) => [voice.id, voice.name]));
    deletable = new Set(voices.data.filter((x) => x.type === "audio_sample").map((x) => x.id));
    noteChoice();
    const named = languages.map((name) => [name, name === "auto" ? "From the text" : name]);
    offer("language", [["", "Server default"], ...named]);
    $("language-field").hidden = languages.filter((name) => name !== "auto").length < 2;
    $("instructions-field").hidden = !instructions;
    $("cloning").hidden = !cloning;
  }
  return models.data[0];
}

/** Nobody asked for it, so its failure is left for the user's next action to meet. */
function refreshQuietly() {
  if ($("key-form").hidden && !$("speech-form").hidden) refresh().catch(() => {});
}
