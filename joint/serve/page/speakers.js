// The section that enrolls, removes and identifies speakers.
import { createFormRequest, fetchBlob, fetchJson } from "./api.js";
import { SPEAKERS_KEY, catalog, getVoiceKey, refreshCatalog } from "./catalog.js";
import { $, createElement, onSubmit } from "./dom.js";
import { getRecording, refreshSpeakerLabels } from "./source.js";
import { Task, invalidateDependents } from "./task.js";

const identificationTask = new Task($("#identity-status"), () => ($("#identity").textContent = ""));
const storeTask = new Task($("#store-status"));
let pendingUpdate = Promise.resolve(); // settles after the last queued change to the voice store

// Queues `sendRequest`, which changes the speaker `name`, and then clears the results that the change outdates.
// It is never aborted, since the server may already have applied it.
function updateStore(name, sendRequest) {
  const update = pendingUpdate.then(async () => {
    await sendRequest();
    refreshSpeakerLabels();
    if (identificationTask.dependencies.has(SPEAKERS_KEY)) identificationTask.clear();
    invalidateDependents(getVoiceKey(name));
  });
  pendingUpdate = update.catch(() => {});
  return update;
}

// Runs `changeStore` as `storeTask`, and then refreshes the list. A retry does not repeat a successful change.
function runStoreTask(progressText, resultText, changeStore) {
  let isChanged = false;
  return storeTask.run(progressText, async (context) => {
    try {
      if (!isChanged) await changeStore(context);
    } catch (error) {
      refreshCatalog().catch(() => {}); // another client may have changed the store
      throw error;
    }
    isChanged = true;
    await refreshCatalog();
    return resultText;
  });
}

let pendingName = null; // a repeated submit would enroll the same recording twice

// A new recording clears the outcome of an enrollment, but does not interrupt it.
async function enrollSpeaker() {
  const name = $("#name").value.trim();
  if (name === pendingName) return;
  pendingName = name;
  await runStoreTask("Enrolling…", `Enrolled ${name}.`, async ({ addDependency }) => {
    let dependency;
    const recording = getRecording({ addDependency: (file) => (dependency = file) });
    const sendRequest = async () => fetchJson("speakers", await createFormRequest({ name, file: await recording }));
    await Promise.all([recording, updateStore(name, sendRequest)]).finally(() => addDependency(dependency));
    if ($("#name").value.trim() === name) $("#name").value = "";
  });
  if (pendingName === name) pendingName = null;
}

function removeSpeaker(name) {
  if (!confirm(`Remove ${name}?`)) return;
  const path = `speakers?${new URLSearchParams({ name })}`;
  runStoreTask("Removing…", `Removed ${name}.`, () => updateStore(name, () => fetchBlob(path, { method: "DELETE" })));
}

function renderSpeakers() {
  const list = $("#enrolled"), focusedButton = list.contains(document.activeElement) ? document.activeElement : null;
  const focusedIndex = [...list.children].indexOf(focusedButton?.parentElement);
  list.replaceChildren(...catalog.speakers.map(({ name, recordings }) => createElement(
    "li",
    {},
    createElement("b", { dir: "auto" }, name),
    createElement("span", { className: "hint" }, `${recordings} recording${recordings > 1 ? "s" : ""}`),
    createElement("button", { ariaLabel: `Remove ${name}`, onclick: () => removeSpeaker(name) }, "Remove"),
  )));
  if (!focusedButton) return;
  const buttons = [...list.querySelectorAll("button")];
  const sameButton = buttons.find(({ ariaLabel }) => ariaLabel === focusedButton.ariaLabel);
  (sameButton ?? buttons[focusedIndex] ?? buttons.at(-1) ?? $("#name")).focus();
}

catalog.addEventListener("change", renderSpeakers);
onSubmit($("#enrollment"), enrollSpeaker);

$("#identify").onclick = () => identificationTask.run("Comparing…", async (context) => {
  const file = await getRecording(context);
  for (let update; update !== pendingUpdate;) await (update = pendingUpdate);
  context.addDependency(SPEAKERS_KEY);
  const { name, score } = await fetchJson("speakers/identify", await createFormRequest({ file }, context.signal));
  context.signal.throwIfAborted();
  const message = name === "unknown" ? "No enrolled speaker matches" : `This is ${name}`;
  $("#identity").textContent = `${message} (score ${score.toFixed(2)}).`;
});
