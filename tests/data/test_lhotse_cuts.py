"""Cut manifests that lhotse writes, compared with the audio that lhotse loads."""

import numpy as np
import pytest
import soundfile
from lhotse import AudioSource, CutSet, Recording, RecordingSet, SupervisionSegment, SupervisionSet
from lhotse.utils import fastcopy

from joint import JointError
from joint.audio.io import read_audio
from joint.data.lists import read_lists

SUPERVISIONS = [
    SupervisionSegment("s0", "call", 0.25, 1.0, 0, "one", speaker="ada", gender="f", custom={"mood": "calm", "id": 3}),
    SupervisionSegment("s1", "call", 0.75, 1.5, 1, "two", speaker="bo"),
    SupervisionSegment("s2", "call", 2.5, 0.5, 0, "three", speaker="ada"),
]


@pytest.fixture
def recording(tmp_path):
    soundfile.write(tmp_path / "call.wav", np.random.default_rng(0).uniform(-0.5, 0.5, (64_000, 2)), 16_000)
    return Recording.from_file(tmp_path / "call.wav")


@pytest.fixture
def cuts(recording):
    return CutSet.from_manifests(RecordingSet.from_recordings([recording]), SupervisionSet.from_segments(SUPERVISIONS))


@pytest.fixture
def read_cuts(tmp_path):
    def read(cuts, **options):
        CutSet.from_cuts(cuts).to_file(tmp_path / "cuts.jsonl.gz")
        return read_lists([tmp_path / "cuts.jsonl.gz"], decode=True, **options)

    return read


def read_samples(utterance):
    return read_audio(utterance.wav, utterance.start, utterance.end, utterance.channel)


OPERATIONS = {
    "multi_channel": lambda cuts: cuts,
    "mono": lambda cuts: cuts[0].to_mono(),
    "trimmed": lambda cuts: cuts.trim_to_supervisions(keep_overlapping=False),
    "trimmed_with_overlaps": lambda cuts: cuts.trim_to_supervisions(keep_all_channels=True),
    "windows": lambda cuts: cuts.cut_into_windows(1.0),
    "padded": lambda cuts: [cut.pad(duration=6, direction="both") for cut in cuts[0].to_mono()],
    "appended": lambda cuts: [cuts[0].to_mono()[0].append(cuts[0].to_mono()[1])],
    "resampled": lambda cuts: cuts.resample(8000),
    "with_speed_copies": lambda cuts: [*cuts.perturb_speed(0.9), *cuts],
}


@pytest.mark.parametrize("operation", OPERATIONS)
def test_each_supervision_is_read_once_with_its_audio(cuts, recording, read_cuts, operation):
    utterances = sorted(read_cuts(OPERATIONS[operation](cuts)), key=lambda utterance: utterance.id)
    assert [(u.id, u.text, u.speaker) for u in utterances] == [(s.id, s.text, s.speaker) for s in SUPERVISIONS]
    assert utterances[0].extra == {"gender": "f", "mood": "calm"}
    for utterance, segment in zip(utterances, SUPERVISIONS, strict=True):
        expected = recording.load_audio(segment.channel, segment.start, segment.duration)[0]
        np.testing.assert_allclose(read_samples(utterance), expected, atol=1e-4)


def test_channels_in_separate_files_with_relative_paths(recording, read_cuts, tmp_path, monkeypatch):
    (tmp_path / "audio").mkdir()
    monkeypatch.chdir(tmp_path / "audio")
    for index, samples in enumerate(recording.load_audio()):
        soundfile.write(f"{index}.wav", samples, 16_000)
    sources = [AudioSource("file", [index], f"{index}.wav") for index in (0, 1)]
    cut = fastcopy(fastcopy(recording, sources=sources).to_cut(), supervisions=SUPERVISIONS)
    assert [(u.wav.name, u.channel) for u in read_cuts([cut])] == [("0.wav", None), ("1.wav", None), ("0.wav", None)]


def test_cut_without_supervisions_is_an_utterance_without_text(recording, read_cuts):
    (utterance,) = read_cuts([recording.to_cut()], need_text=False)
    assert (utterance.id, utterance.duration, utterance.end, utterance.channel) == ("call", 4.0, None, None)


def test_supervision_on_all_channels_gives_one_utterance_per_mono_cut(recording, read_cuts):
    cut = fastcopy(recording.to_cut(), supervisions=[fastcopy(SUPERVISIONS[0], channel=[0, 1])])
    assert [u.channel for u in read_cuts([cut])] == [None]
    mono_cuts = [fastcopy(mono, supervisions=cut.supervisions) for mono in cut.to_mono()]
    assert [u.channel for u in read_cuts(mono_cuts)] == [0, 1]


@pytest.mark.parametrize(
    ("operation", "expected"),
    [
        (lambda cut: cut.mix(cut, snr=10), "mixes recordings"),
        (lambda cut: cut.perturb_volume(2.0), "applies Volume"),
        (lambda cut: fastcopy(cut, recording=None), "has no recording"),
    ],
)
def test_cut_whose_audio_is_not_in_a_file_is_rejected(cuts, read_cuts, operation, expected):
    with pytest.raises(JointError, match=f"cuts.jsonl.gz:1: .*{expected}"):
        read_cuts([operation(cuts[0].to_mono()[0])])


def test_command_source_runs_only_on_request(cuts, recording, read_cuts, tmp_path):
    command = f"touch {tmp_path}/ran; cat {tmp_path}/call.wav"
    cut = fastcopy(cuts[0], recording=fastcopy(recording, sources=[AudioSource("command", [0, 1], command)]))
    with pytest.raises(JointError, match="--run-commands"):
        read_cuts([cut])
    assert not (tmp_path / "ran").exists()
    assert len(read_cuts([cut], command_output_directory=tmp_path / "audio")) == 3


def test_supervision_manifest_is_rejected_once(tmp_path):
    SupervisionSet.from_segments(SUPERVISIONS).to_file(tmp_path / "supervisions.jsonl.gz")
    with pytest.raises(JointError, match=r"^[^\n]*cuts are needed: lhotse cut simple[^\n]*$"):
        read_lists([tmp_path / "supervisions.jsonl.gz"])
