// The transcription options.
import { $ } from "./dom.js";

const TYPING_DEBOUNCE_MS = 800;

// Calls `listener` after an option changed: at once for a checkbox or Enter, and otherwise after a pause in typing.
// The "change" event would move the layout between the press and the release of the click that leaves a field.
export function onOptionsChanged(listener) {
  let timerId = null;

  function flushChange() {
    clearTimeout(timerId);
    timerId = null;
    listener();
  }

  $("#options").oninput = ({ target }) => {
    clearTimeout(timerId);
    timerId = setTimeout(flushChange, target.type === "checkbox" ? 0 : TYPING_DEBOUNCE_MS);
  };
  $("#options").onkeydown = ({ key }) => {
    if (key === "Enter" && timerId !== null) flushChange();
  };
}

// Offers the options that the server's model supports. `languages` maps codes to names.
export function showSupportedOptions({ languages, supports_hotwords, max_speaker_count }) {
  const select = $("#language"), selectedCode = select.value;
  const entries = Object.entries(languages).sort(([, a], [, b]) => a.localeCompare(b));
  if (entries.length > 1) entries.unshift(["", "Detect"]);
  select.replaceChildren(...entries.map(([code, name]) => new Option(name, code, false, code === selectedCode)));
  $("#hotwords").disabled = !supports_hotwords;
  if (!supports_hotwords) Object.assign($("#hotwords"), { value: "", placeholder: "need a Whisper encoder" });
  $("#speaker-count").max = max_speaker_count;
}

export function getDecodingOptions() {
  return { written: $("#written").checked, language: $("#language").value, hotwords: $("#hotwords").value.trim() };
}

export function getSpeakerOptions() {
  const count = $("#speaker-count"), speakers = $("#diarize").checked;
  if (!count.validity.valid) throw new Error(`The number of speakers must be an integer from 1 to ${count.max}.`);
  return { speakers, num_speakers: speakers && count.value ? count.valueAsNumber : "" };
}

// A speaker count implies speaker labels.
$("#speaker-count").oninput = ({ target }) => ($("#diarize").checked ||= Boolean(target.value));
$("#diarize").oninput = ({ target }) => target.checked || ($("#speaker-count").value = "");
