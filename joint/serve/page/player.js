import { fetchTranscript } from "./api.js";
import { $, cloneTemplate } from "./dom.js";
import { copyText, downloadFile, getFileStem } from "./exports.js";
import { TranscriptView } from "./transcript.js";

const COPY_STATUS_MS = 3000;
const TRANSCRIPT_MEDIA_TYPES = { txt: "text/plain", srt: "application/x-subrip", vtt: "text/vtt" };

export function pauseAudio(exception = null) {
  for (const audio of document.querySelectorAll("audio")) if (audio !== exception) audio.pause();
}

// An audio player, appended to `container`, with a spectrogram, a transcript and buttons that export both.
export class Player {
  file = null;
  #transcriptFiles = null;
  #transcriptView;
  #spectrogram;
  #animationFrameId = 0;
  #copyStatusTimerId = 0;

  constructor(container) {
    this.root = container.appendChild(cloneTemplate("#player-template"));
    this.audio = $("audio", this.root);
    this.#transcriptView = new TranscriptView($(".words", this.root), this.audio);
    this.#spectrogram = $(".spectrogram", this.root);
    this.audio.onseeked = this.audio.onemptied = () => this.#updatePosition();
    this.audio.onplay = () => {
      pauseAudio(this.audio);
      this.#updatePosition();
    };
    this.#spectrogram.onclick = ({ clientX }) => {
      const { left, width } = this.#spectrogram.getBoundingClientRect();
      const time = ((clientX - left) / width) * this.audio.duration;
      if (Number.isFinite(time)) this.audio.currentTime = time;
    };
    $(".copy", this.root).onclick = () => this.#copyTranscript();
    $(".download", this.root).onclick = () => downloadFile(this.file);
    for (const button of this.root.querySelectorAll("[data-suffix]")) {
      button.onclick = () => this.#downloadTranscript(button.dataset.suffix);
    }
  }

  // Shows `file`, and plays `blob`, which is `file` or its transcoding. `spectrogram` is an ImageData or null.
  load(file, { blob, spectrogram }) {
    this.clear();
    this.file = file;
    this.audio.src = URL.createObjectURL(blob);
    this.root.hidden = false;
    this.showSpectrogram(spectrogram);
  }

  clear() {
    URL.revokeObjectURL(this.audio.src);
    this.audio.removeAttribute("src");
    this.audio.load();
    this.file = null;
    this.root.hidden = true;
    this.showTranscript(null);
  }

  showSpectrogram(image) {
    this.#spectrogram.hidden = !image;
    if (!image) return;
    const canvas = Object.assign($("canvas", this.root), { width: image.width, height: image.height });
    canvas.getContext("2d").putImageData(image, 0, 0);
  }

  showTranscript(transcript) {
    const turns = transcript?.turns ?? [];
    this.#transcriptFiles = transcript?.files;
    this.#transcriptView.showTurns(turns);
    $(".copy-status", this.root).textContent = "";
    for (const node of this.root.querySelectorAll(".needs-transcript")) node.hidden = !turns.length;
  }

  // Transcribes `file` with the form fields in `options`, within a run of a `Task`. Returns a status text.
  async transcribe(options, { signal, showProgress }) {
    const fields = { file: this.file, ...options };
    const transcript = await fetchTranscript("page/transcripts", fields, signal, ({ seconds }) => {
      const percent = 10 * Math.floor((10 * seconds) / this.audio.duration); // coarse, as screen readers announce it
      showProgress(percent > 0 && percent < 100 ? `Transcribing… ${percent}%` : "Transcribing…");
    });
    signal.throwIfAborted();
    this.showTranscript(transcript);
    return [...transcript.warnings, ...(transcript.turns.length ? [] : ["No speech detected."])].join(" ");
  }

  async #copyTranscript() {
    const status = $(".copy-status", this.root), isCopied = await copyText(this.#transcriptFiles.txt.trimEnd());
    status.textContent = isCopied ? "Copied." : "The browser denied access to the clipboard.";
    clearTimeout(this.#copyStatusTimerId);
    if (isCopied) this.#copyStatusTimerId = setTimeout(() => (status.textContent = ""), COPY_STATUS_MS);
  }

  #downloadTranscript(suffix) {
    const name = `${getFileStem(this.file.name)}.${suffix}`;
    downloadFile(new File([this.#transcriptFiles[suffix]], name, { type: TRANSCRIPT_MEDIA_TYPES[suffix] }));
  }

  #updatePosition() {
    const { currentTime, duration, paused } = this.audio;
    this.#transcriptView.updateHighlight();
    $(".playhead", this.root).style.left = `${(100 * currentTime) / duration || 0}%`;
    cancelAnimationFrame(this.#animationFrameId);
    if (!paused) this.#animationFrameId = requestAnimationFrame(() => this.#updatePosition());
  }
}
