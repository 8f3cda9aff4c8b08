// An audio worklet that posts the microphone's samples to the main thread as 16-bit PCM, in chunks of about 0.1 s.
registerProcessor("capture", class extends AudioWorkletProcessor {
  samples = [];

  process([[channel = []]]) {
    for (const sample of channel) this.samples.push(Math.max(-1, Math.min(1, sample)) * 32767);
    if (this.samples.length >= sampleRate / 10) this.port.postMessage(Int16Array.from(this.samples.splice(0)));
    return true;
  }
});
