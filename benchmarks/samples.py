"""Write the audio samples and the spectrograms in docs/."""

import argparse
from pathlib import Path

import librosa
import numpy as np
from matplotlib.figure import Figure

import joint
from joint.audio.io import read_blocks, read_speech
from joint.audio.pitch import track_pitch
from joint.config import FRAME_RATE
from joint.data.lists import read_lists
from joint.evaluate.audio_quality import resynthesize_waveform

_DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
_TEXT = "Your order of 25 roses will arrive on Friday, a little after 9."
_VOICES = ("af_heart", "am_michael", "bf_emma", "bm_george")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", help="with held-out teacher speech of the default voice")
    manifest = parser.parse_args().manifest
    model, melgan = joint.load(), joint.load(vocoder="melgan")
    samples: dict[str, joint.Audio] = {voice: model.speak(_TEXT, voice) for voice in _VOICES}
    samples["converted"] = model.convert(samples["bm_george"], model.voices[0])
    for name, audio in samples.items():
        audio.save(_DOCS_DIRECTORY / "samples" / f"{name}.mp3")
    utterances = read_lists([manifest], need_text=False)
    utterance, rate = next(u for u in utterances if u.speaker == model.voices[0] and u.duration > 3), model.sample_rate
    waveforms = {
        "Teacher (Kokoro)": np.concatenate([*read_blocks(utterance.wav, 0, None, None, rate)]),
        "Copy synthesis, source-filter": resynthesize_waveform(model.runtime, utterance.load_audio(), rate),
        "From the text, source-filter": model.speak(utterance.text).samples,
        "From the text, MelGAN": melgan.speak(utterance.text).samples,
    }
    figure = Figure((11, 6), layout="constrained")
    for axes, (title, waveform) in zip(figure.subplots(2, 2).flat, waveforms.items(), strict=True):
        magnitude_db = 20 * np.log10(np.abs(librosa.stft(waveform / waveform.std(), n_fft=600, hop_length=120)) + 1e-6)
        extent = (0, len(waveform) / rate, 0, rate / 2000)
        axes.imshow(magnitude_db, origin="lower", aspect="auto", vmin=-35, vmax=45, extent=extent)
        axes.set(title=title, xlabel="s", ylabel="kHz")
        f0, pitch_axes = track_pitch(read_speech(joint.Audio(waveform, rate))), axes.twinx()
        pitch_axes.plot((np.arange(len(f0)) + 0.5) / FRAME_RATE, np.where(f0 > 0, f0, np.nan), "r")
        pitch_axes.set(ylim=(0, 400), ylabel="F0 in Hz (red)")
    figure.savefig(_DOCS_DIRECTORY / "plots" / "spectrograms.png", dpi=80)


if __name__ == "__main__":
    main()
