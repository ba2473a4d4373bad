// Connects the controls to their actions, and shows what goes wrong.

const GREETING = "Hello world. This is a speech model.";
const LABELS = { ref_text: "Transcript", audio_sample: "Recording" }; // of the API's fields

function firstText(words) {
  const known = (word) => !words || words.includes(word);
  return GREETING.toLowerCase().match(/\w+/g).every(known) ? GREETING : words.slice(0, 5).join(" ");
}

async function enter() {
  apiKey = $("key").value;
  const { words } = await refresh();
  $("text").value ||= firstText(words);
  $("key-form").hidden = true;
  $("speech-form").hidden = false;
  $("text").focus();
}

async function attempt(action) {
  const origin = document.activeElement;
  show("error", "");
  $("retry").hidden = true;
  try {
    await action();
  } catch (error) {
    show("status", "");
    show("error", error.message.replace(/\w+_\w+/g, (name) => LABELS[name] ?? name));
    $("retry").hidden = !error.mayPass;
    $("retry").onclick = () => {
      origin.focus();
      attempt(action);
    };
    $("error").parentElement.scrollIntoView({ block: "nearest" });
    if (error.status === 401) {
      $("key-form").hidden = false;
      $("key").select();
      $("key").focus();
    }
    if (error.status) refreshQuietly(); // it may have refused what it no longer has
  }
}

const actions = { "key-form": enter, "speech-form": speak, "clone-form": clone };
for (const [form, action] of Object.entries(actions)) {
  $(form).onsubmit = (event) => {
    event.preventDefault();
    attempt(action);
  };
}
$("delete").onclick = () => attempt(deleteVoice);
$("stop").onclick = $("replay").onplay = () => stop("Stopped.");
for (const list of [$("voice"), $("language")]) {
  list.onfocus = list.onpointerdown = refreshQuietly;
  list.onchange = () => {
    show("gone", "");
    noteChoice();
  };
}
window.onfocus = refreshQuietly;
// The step is for the arrows. The browser would also refuse any speed that lies between two.
$("speed").oninput = ({ target }) => {
  target.step = 0.05;
  if (target.validity.stepMismatch) target.step = "any";
};
attempt(enter);
