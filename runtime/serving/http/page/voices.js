// Clones and deletes voices.

const megabytes = (bytes) => `${+(bytes / 1e6).toFixed(1)} MB`;

async function upload(form) {
  const body = new FormData(form);
  const clip = body.get("audio_sample");
  // Of a file that has changed since it was chosen, `fetch` would say only that it failed.
  await clip.slice(0, 1).arrayBuffer().catch(() => {
    form.elements.audio_sample.value = ""; // or choosing the same file would change nothing
    throw new Error(`${clip.name} has changed or moved. Choose the file again.`);
  });
  return request("v1/audio/voices", { method: "POST", body }).catch((error) => {
    if (error.status !== 413) throw error;
    const most = error.message.match(/([\d,]+) bytes/)?.[1].replaceAll(",", ""); // a proxy's has none
    const limit = most ? `This server takes up to ${megabytes(most)}` : "That is too much to upload";
    throw new Error(`The recording is ${megabytes(clip.size)}. ${limit}. Shorten or compress it.`);
  });
}

async function clone() {
  if (!isEnabled("clone")) return;
  enable("clone", false);
  show("status", "Cloning…");
  try {
    const voice = await upload($("clone-form"));
    await refresh();
    $("clone-form").reset();
    $("cloning").open = false;
    chooseVoice(voice.id);
    show("status", `Cloned ${voice.name}.`);
  } finally {
    enable("clone", true);
  }
}

async function deleteVoice() {
  const { value, label } = $("voice").selectedOptions[0];
  if (!confirm(`Delete the voice ${label}, for all who use this server?`)) return;
  await request(`v1/audio/voices/${encodeURIComponent(value)}`, { method: "DELETE" });
  chooseVoice("default");
  await refresh();
  show("status", `Deleted ${label}.`);
}

function chooseVoice(id) {
  $("voice").value = id;
  $("voice").focus();
  $("voice").dispatchEvent(new Event("change"));
}
