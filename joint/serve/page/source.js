// The Transcribe section. It holds the recording, from the microphone or a file, that the other sections use.
import { SPEAKERS_KEY } from "./catalog.js";
import { $, createElement, onFileChosen } from "./dom.js";
import { getDecodingOptions, getSpeakerOptions, onOptionsChanged } from "./options.js";
import { inspectAudio, preparePlayback } from "./playback.js";
import { Player, pauseAudio } from "./player.js";
import { startRecording } from "./recorder.js";
import { Task, invalidateDependents } from "./task.js";

const player = new Player($("#source"));
const inputTask = new Task($("#input-status")); // opens a file or the microphone
const transcriptionTask = new Task($("#transcription-status"), () => player.showTranscript(null));
let pendingLoad = null; // while a file is being opened, a promise of whether it succeeded
let stopMicrophone = null;

// Returns the recording, once a file that is being opened is ready. Its replacement clears the calling task.
export async function getRecording({ addDependency }) {
  let isLoaded = true;
  while (pendingLoad) isLoaded = await pendingLoad;
  addDependency(player.file); // also if null, so that the first recording clears the errors below
  if (!isLoaded) throw new Error("The chosen file could not be opened.");
  if (stopMicrophone) throw new Error("Stop the recording first.");
  if (!player.file) throw new Error("Record or choose audio first.");
  return player.file;
}

// Replaces the recording with `file`, unless that is not audio.
export function openFile(file) {
  stopRecording();
  inputTask.run(`Opening ${file.name}…`, async ({ signal }) => {
    const { promise, resolve } = Promise.withResolvers();
    pendingLoad = promise;
    const settleLoad = (isLoaded) => {
      if (pendingLoad === promise) pendingLoad = null;
      resolve(isLoaded);
    };
    signal.onabort = () => settleLoad(false);
    try {
      const playback = await preparePlayback(file, signal);
      signal.throwIfAborted();
      setRecording(file, playback);
      settleLoad(true);
    } finally {
      settleLoad(false); // no effect after success
    }
  });
}

// Transcribes the recording again if its speaker labels depend on the enrolled speakers.
export function refreshSpeakerLabels() {
  if (transcriptionTask.dependencies.has(SPEAKERS_KEY)) transcribeRecording();
}

function setRecording(file, playback) {
  invalidateDependents(player.file);
  player.load(file, playback);
  $("#source-name").textContent = file.name;
  transcribeRecording();
}

function transcribeRecording() {
  if (!player.file) return;
  transcriptionTask.run("Transcribing…", (context) => {
    const speakerOptions = getSpeakerOptions();
    if (speakerOptions.speakers) context.addDependency(SPEAKERS_KEY);
    return player.transcribe({ ...getDecodingOptions(), ...speakerOptions }, context);
  });
}

function showRecordingState() {
  const isRecording = Boolean(stopMicrophone);
  $("#record").textContent = isRecording ? "Stop" : "Record";
  $("#record").classList.toggle("recording", isRecording);
  $("#live-transcript").hidden = !isRecording;
  $("#transcription-status").hidden = isRecording;
  player.root.hidden = isRecording || !player.file;
}

function beginRecording() {
  inputTask.run("Requesting microphone access…", async ({ signal }) => {
    const container = $("#live-transcript"), errorText = createElement("p", { className: "error" });
    const finalText = createElement("span", {}), partialText = createElement("i", {});
    container.replaceChildren(finalText, partialText, errorText);

    function onUpdate({ type, text, error }) {
      if (type === "final") finalText.append(`${text} `);
      if (error) errorText.textContent ||= `Live transcription stopped: ${error.message}. Recording continues.`;
      else partialText.textContent = type === "final" ? "" : text;
      container.scrollTop = container.scrollHeight;
    }

    pauseAudio();
    stopMicrophone = await startRecording(getDecodingOptions(), { signal, onUpdate, onEnded: stopRecording });
    showRecordingState();
    return "Recording…";
  });
}

function stopRecording() {
  if (!stopMicrophone) return;
  const file = stopMicrophone();
  stopMicrophone = null;
  inputTask.clear();
  if (file) {
    setRecording(file, { blob: file, spectrogram: null });
    inspectAudio(file).then(({ spectrogram }) => player.file === file && player.showSpectrogram(spectrogram));
  }
  showRecordingState();
}

$("#record").onclick = () => (stopMicrophone ? stopRecording() : beginRecording());
onFileChosen($("#choose"), $("#file"), openFile);
onOptionsChanged(transcribeRecording);

document.ondragover = document.ondragleave = document.ondrop = (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
  if (event.type === "drop" && event.dataTransfer.files.length) openFile(event.dataTransfer.files[0]);
};
