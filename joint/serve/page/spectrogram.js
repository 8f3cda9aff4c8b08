export const SAMPLE_RATE = 16000;
const FFT_SIZE = 512, FRAME_COUNT = 900, RANGE_DB = 70;
const COLORMAP = [[8, 6, 30], [70, 20, 115], [180, 55, 120], [250, 140, 90], [252, 250, 190]];
const createTable = (compute) =>
  Float32Array.from({ length: FFT_SIZE }, (_, i) => compute((2 * Math.PI * i) / FFT_SIZE));
const COS = createTable(Math.cos), SIN = createTable(Math.sin);
const HANN = createTable((angle) => 0.5 - 0.5 * Math.cos(angle));

// Stockham FFT of FFT_SIZE real values. Returns [real, imaginary].
function fft(values) {
  let [re, im, nextRe, nextIm] = [values, ...[1, 2, 3].map(() => new Float32Array(FFT_SIZE))];
  for (let stride = 1; stride < FFT_SIZE; stride *= 2) {
    for (let a = 0; a < FFT_SIZE / 2; a++) {
      const b = a + FFT_SIZE / 2, twiddle = a - (a % stride), target = a + twiddle;
      const dRe = re[a] - re[b], dIm = im[a] - im[b];
      nextRe[target] = re[a] + re[b];
      nextIm[target] = im[a] + im[b];
      nextRe[target + stride] = dRe * COS[twiddle] + dIm * SIN[twiddle];
      nextIm[target + stride] = dIm * COS[twiddle] - dRe * SIN[twiddle];
    }
    [re, im, nextRe, nextIm] = [nextRe, nextIm, re, im];
  }
  return [re, im];
}

// Returns an ImageData [FFT_SIZE / 2, FRAME_COUNT] of `audio`, an AudioBuffer at SAMPLE_RATE.
export function computeSpectrogram(audio) {
  const channels = Array.from({ length: audio.numberOfChannels }, (_, i) => audio.getChannelData(i));
  const getSample = (index) => channels.reduce((sum, channel) => sum + (channel[index] ?? 0), 0);
  const binCount = FFT_SIZE / 2, levels = new Float32Array(binCount * FRAME_COUNT);
  for (let x = 0; x < FRAME_COUNT; x++) {
    const start = Math.round((x / FRAME_COUNT) * audio.length) - FFT_SIZE / 2;
    const [re, im] = fft(HANN.map((weight, i) => weight * getSample(start + i)));
    for (let bin = 0; bin < binCount; bin++) {
      levels[(binCount - 1 - bin) * FRAME_COUNT + x] = 10 * Math.log10(re[bin] ** 2 + im[bin] ** 2 + 1e-12);
    }
  }
  const floorDb = levels.reduce((a, b) => Math.max(a, b), -30) - RANGE_DB;
  const image = new ImageData(FRAME_COUNT, binCount);
  levels.forEach((level, pixel) => {
    const position = Math.max((level - floorDb) / RANGE_DB, 0) * (COLORMAP.length - 1);
    const lower = Math.min(Math.floor(position), COLORMAP.length - 2);
    const from = COLORMAP[lower], to = COLORMAP[lower + 1];
    for (let i = 0; i < 3; i++) image.data[4 * pixel + i] = from[i] + (to[i] - from[i]) * (position - lower);
    image.data[4 * pixel + 3] = 255;
  });
  return image;
}
