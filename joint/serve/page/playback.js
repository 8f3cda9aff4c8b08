// What the browser can decode and play.
import { checkUpload, createFormRequest, fetchBlob } from "./api.js";
import { SAMPLE_RATE, computeSpectrogram } from "./spectrogram.js";

const MAX_DECODED_SECONDS = 900, MAX_DECODED_BYTES = 100e6; // decodeAudioData holds the whole file in memory

// Returns the duration of `blob` in seconds, which is Infinity if its header has none, or null if it cannot be opened.
function readDuration(blob) {
  const audio = Object.assign(new Audio(), { preload: "metadata", src: URL.createObjectURL(blob) });
  return new Promise((resolve) => {
    audio.onloadedmetadata = () => resolve(audio.duration);
    audio.onerror = () => resolve(null);
  }).finally(() => URL.revokeObjectURL(audio.src));
}

// Returns `{ blob, isPlayable, spectrogram }`. A long recording is not decoded, so its `spectrogram` is null.
export async function inspectAudio(blob) {
  const duration = await readDuration(blob);
  if (!Number.isFinite(duration)) return { blob, isPlayable: false, spectrogram: null };
  if (duration > MAX_DECODED_SECONDS || blob.size > MAX_DECODED_BYTES) {
    return { blob, isPlayable: blob.type.startsWith("audio/"), spectrogram: null }; // a video opens without its audio
  }
  const context = new OfflineAudioContext(1, 1, SAMPLE_RATE);
  const audio = await context.decodeAudioData(await blob.arrayBuffer()).catch(() => null);
  return { blob, isPlayable: Boolean(audio), spectrogram: audio && computeSpectrogram(audio) };
}

// Returns `inspectAudio` of `file`, or of the server's transcoding if the browser cannot play it.
// Throws if `file` is not audio.
export async function preparePlayback(file, signal) {
  await checkUpload(file);
  const playback = await inspectAudio(file);
  if (playback.isPlayable) return playback;
  const blob = await fetchBlob("page/audio", await createFormRequest({ file }, signal)).catch((error) => {
    if (error.name !== "AbortError") error.message = error.message.replace(/^the recording/, () => file.name);
    throw error;
  });
  return inspectAudio(blob);
}
