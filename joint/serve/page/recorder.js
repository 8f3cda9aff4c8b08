import { RetryableError, openLiveSocket } from "./api.js";

const MICROPHONE_ERRORS = {
  NotAllowedError: "Microphone access was denied. Allow it in the browser's settings for this site.",
  NotFoundError: "No microphone was found. Connect one.",
  NotReadableError: "The microphone cannot be opened. Another program may be using it.",
};

async function openMicrophone(context) {
  await context.audioWorklet.addModule("capture.js").catch(() => {
    throw new RetryableError(`The recorder cannot be loaded: no connection to the server at ${location.host}.`);
  });
  return navigator.mediaDevices.getUserMedia({ audio: true }).catch(({ name, message }) => {
    throw new RetryableError(MICROPHONE_ERRORS[name] ?? `The microphone cannot be opened: ${message}`);
  });
}

// Records the microphone and streams it to the transcription WebSocket, with `options` as its query.
// `onUpdate` receives the socket's messages, and `onEnded` is called if the device is disconnected.
// `signal` cancels a pending start. Returns a function that stops the recording and returns it as a WAV file.
export async function startRecording(options, { signal, onUpdate, onEnded }) {
  if (!navigator.mediaDevices) throw new Error("Browsers record only on localhost or over HTTPS.");
  const context = new AudioContext(), { sampleRate } = context, chunks = [];
  let microphone, socket;

  function releaseResources() {
    microphone?.getTracks().forEach((track) => track.stop());
    context.close();
    if (socket) Object.assign(socket, { onmessage: null, onclose: null }).close();
  }

  try {
    microphone = await openMicrophone(context);
    signal.throwIfAborted();
    microphone.getAudioTracks()[0].onended = onEnded;

    socket = openLiveSocket({ ...options, rate: sampleRate });
    socket.onopen = () => chunks.forEach((chunk) => socket.send(chunk));
    socket.onmessage = ({ data }) => onUpdate(JSON.parse(data));
    socket.onclose = () => onUpdate({ type: "error", error: { message: "no connection to the server" } });

    const capture = new AudioWorkletNode(context, "capture", {
      numberOfOutputs: 0, channelCount: 1, channelCountMode: "explicit",
    });
    capture.port.onmessage = ({ data }) => {
      chunks.push(data);
      if (socket.readyState === WebSocket.OPEN) socket.send(data);
    };
    context.createMediaStreamSource(microphone).connect(capture);
  } catch (error) {
    releaseResources();
    throw error;
  }

  const localTime = new Date(Date.now() - 60_000 * new Date().getTimezoneOffset()).toISOString().slice(0, 19);
  return () => {
    releaseResources();
    return chunks.length ? encodeWav(chunks, sampleRate, `recording-${localTime.replace(/\D/g, "-")}.wav`) : null;
  };
}

function encodeWav(chunks, sampleRate, name) {
  const dataBytes = chunks.reduce((sum, chunk) => sum + chunk.byteLength, 0);
  const formatChunk = [Uint16Array.of(1, 1), Uint32Array.of(sampleRate, 2 * sampleRate), Uint16Array.of(2, 16)];
  const header = ["RIFF", Uint32Array.of(36 + dataBytes), "WAVEfmt ", Uint32Array.of(16), ...formatChunk];
  return new File([...header, "data", Uint32Array.of(dataBytes), ...chunks], name, { type: "audio/wav" });
}
