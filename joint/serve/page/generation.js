// The Speak and Convert sections, which generate audio in a selected voice.
import { createFormRequest, fetchBlob, fetchTranscript } from "./api.js";
import { $, onSubmit } from "./dom.js";
import { createFileStem, getFileStem } from "./exports.js";
import { getDecodingOptions } from "./options.js";
import { inspectAudio } from "./playback.js";
import { Player } from "./player.js";
import { getRecording, openFile } from "./source.js";
import { Task } from "./task.js";
import { VoicePicker } from "./voice-picker.js";

// `generateAudio(fields, context)` posts the voice and pitch `fields`. It returns the WAV `blob`, a `title` for
// its file name, and `showWords(player)`, which fills the transcript and returns a status text.
function setUpSection(section, progressText, generateAudio) {
  const voicePicker = new VoicePicker($(".voice-picker", section)), player = new Player(section);
  const task = new Task($(".task-status", section), () => player.clear());
  $(".reuse", section).hidden = false;
  $(".reuse", section).onclick = () => {
    openFile(player.file);
    $("#source").focus();
  };

  onSubmit($("form", section), () => task.run(progressText, async (context) => {
    const voice = await voicePicker.getVoice(context);
    const fields = { ...voice.fields, pitch: $(".pitch", section).valueAsNumber };
    const { blob, title, showWords } = await generateAudio(fields, context);
    const playback = await inspectAudio(blob);
    context.signal.throwIfAborted();
    player.load(new File([blob], `${createFileStem(title, voice.label)}.wav`, { type: blob.type }), playback);
    return showWords(player).finally(() => {
      if (context.signal.aborted || player.audio.played.length) return;
      player.audio.play().catch(() => {}); // the autoplay policy may require a user gesture
    });
  }));
}

setUpSection($("#speak"), "Synthesizing…", async (voiceFields, { signal }) => {
  const fields = { ...voiceFields, input: $("#text").value, speed: $("#speed").valueAsNumber }, parts = [];
  const onEvent = ({ data }) => parts.push(Uint8Array.fromBase64(data));
  const transcript = await fetchTranscript("page/speech", fields, signal, onEvent);

  async function showWords(player) {
    player.showTranscript(transcript);
    return transcript.warnings.join(" ");
  }

  return { blob: new Blob(parts, { type: "audio/wav" }), title: fields.input, showWords };
});

setUpSection($("#convert"), "Converting…", async (fields, context) => {
  const file = await getRecording(context);
  const blob = await fetchBlob("audio/conversions", await createFormRequest({ ...fields, file }, context.signal));

  async function showWords(player) {
    const statusText = await player.transcribe(getDecodingOptions(), context);
    return statusText || "The words are the model's transcript of the converted audio.";
  }

  return { blob, title: getFileStem(file.name), showWords };
});
