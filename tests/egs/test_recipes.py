"""The recipe driver, on miniature corpora in the published layouts, and VCTK's real transcripts."""

import hashlib
import io
import shutil
import subprocess
import tarfile
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer, SimpleHTTPRequestHandler
from itertools import combinations
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import soxr

import joint
from egs.driver import base_corpus
from egs.driver.splits import CORPORA, VCTK_UNSEEN_SPEAKERS, select_conversion_pairs, split_vctk
from egs.driver.stages import main
from joint.config import load_config
from joint.data.corpora.vctk import read_transcripts
from joint.data.download import Archive, download_archive, extract_archive
from joint.data.lists import read_lists
from joint.data.utterance import Utterance, sample_per_speaker
from joint.files import write_text
from joint.text.phonemes import pronounce
from joint.text.transcript import transcript

EGS = Path(__file__).resolve().parents[2] / "egs"
TEXT = "Please call Stella."


@pytest.fixture
def server():
    """Serves `server.body` on the loopback address. The next response ends after `server.cut` bytes, if set."""
    state = SimpleNamespace(body=b"", cut=None, ranges=True, starts=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            start = int(self.headers.get("Range", "bytes=0-")[6:-1]) * state.ranges
            state.starts.append(start)
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", len(state.body) - start)
            self.end_headers()
            self.wfile.write(state.body[start : state.cut])
            state.cut = None

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{http.server_port}/corpus"
        state.get_archive = lambda: Archive(url, f"sha256:{hashlib.sha256(state.body).hexdigest()}")
        yield state
        http.shutdown()


@pytest.mark.parametrize(("ranges", "starts"), [(True, [0, 1000]), (False, [0, 0])])
def test_interrupted_download_resumes(server, tmp_path, ranges, starts):
    server.body, server.cut, server.ranges = bytes(range(256)) * 20, 1000, ranges
    with pytest.raises(joint.JointError, match="run again to resume"):
        download_archive(server.get_archive(), tmp_path)
    for _ in range(2):
        assert download_archive(server.get_archive(), tmp_path).read_bytes() == server.body
    assert server.starts == starts


def test_download_with_wrong_checksum_is_removed(server, tmp_path):
    archive, server.body = server.get_archive(), b"something else"
    with pytest.raises(joint.JointError, match="its sha256 is"):
        download_archive(archive, tmp_path)
    assert not list(tmp_path.iterdir())


def test_archive_member_outside_output_directory_is_rejected(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        tar.addfile(tarfile.TarInfo("../outside"), io.BytesIO())
    with pytest.raises(joint.JointError, match="cannot unpack"):
        extract_archive(tmp_path / "a.tar", tmp_path / "inside")
    assert not (tmp_path / "outside").exists()


def write_miniature_vctk(model, root, release):
    """Write two seen speakers, one unseen speaker and one without transcripts, with the defects of `release`."""
    is_old = release == "0.80"
    audio_directory = root / ("wav48" if is_old else "wav48_silence_trimmed")
    for voice, speaker in zip(model.voices, ("p225", "p376" if is_old else "s5", "p260", "p315"), strict=False):
        for directory in (audio_directory, root / "txt"):
            (directory / speaker).mkdir(parents=True)
        for index in range(1, 5):
            key = f"{speaker}_{index:03}"
            samples = soxr.resample(
                model.speak(TEXT, voice, 0.8 + index / 10, sample_rate=16_000).samples, 16_000, 48_000
            )
            for suffix in [".wav"] if is_old else ["_mic1.flac", "_mic2.flac"]:
                soundfile.write(audio_directory / speaker / f"{key}{suffix}", samples, 48_000)
                (audio_directory / speaker / f"._{key}{suffix}").write_bytes(b"\0\5\x16\7")
            if speaker != "p315":
                text = f'"{TEXT}  "' if speaker == "p376" else TEXT + ")" * (is_old and index == 2)
                (root / "txt" / speaker / f"{key}.txt").write_text(text + "\n")
    (root / "txt" / "p225" / "p225_099.txt").write_text("This one has no audio.")
    (audio_directory / ("p225/p225_001.raw" if is_old else "log.txt")).write_text("stray")


def read_results(path):
    """Return the cells of each table row in the RESULTS.md at `path`, by its first cell."""
    lines = [line for line in path.read_text().splitlines() if line.startswith("|")]
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
    return {name: cells for name, *cells in rows}


@pytest.mark.parametrize("release", ["0.80", "0.92"])
@pytest.mark.slow
def test_all_stages_run_on_miniature_vctk(model, server, tmp_path, release):
    is_old, source, workdir = release == "0.80", tmp_path / "source", tmp_path / "my work"
    write_miniature_vctk(model, source / ("VCTK-Corpus" if is_old else ""), release)
    server.body = Path(shutil.make_archive(tmp_path / "vctk", "gztar" if is_old else "zip", source)).read_bytes()
    url, checksum = server.get_archive()
    command = [EGS / "vctk/run.sh", "--workdir", workdir, "--config", "tiny", "--url", url, "--checksum", checksum]
    command += ["--ngpu", "0", "--limit", "1", "--set", "train.steps=4", "--vocoder_set", "train.steps=2"]
    command += ["--sharpen_config", "source_filter_sharp"] if is_old else ["--baselines"]

    def count_skipped_stages(*arguments):
        result = subprocess.run([*command, *arguments], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stderr.count("Already done")

    assert count_skipped_stages("--stop_stage", "3") == 0
    sets = {name: read_lists([workdir / "data" / name]) for name in ("train", "valid", "test_seen", "test_unseen")}
    assert [len(utterances) for utterances in sets.values()] == [4, 2, 2, 4]
    assert {u.text for utterances in sets.values() for u in utterances} == {TEXT} and not (workdir / "exp").exists()
    assert count_skipped_stages("--stop_stage", "8") == 3
    hypotheses = zip(sets["test_seen"], ("please call stella", "please fall"), strict=True)
    write_text(workdir / "exp/tiny/joint/decode/test_seen.greedy.txt", [f"{u.id} {text}" for u, text in hypotheses])
    assert count_skipped_stages() == 8
    assert count_skipped_stages() == 10 and server.starts == [0]
    assert len(list(workdir.rglob("stage*.log"))) == 10
    assert "trained parameters" in (workdir / "exp/tiny/log/stage6.log").read_text()

    rows = read_results(workdir / "RESULTS.md")
    # The second hypothesis has 2 errors in 3 words, and 8 in 18 characters. A resample has it 0, 1 or 2 times.
    assert rows["WER (%) greedy, test_seen"][0] == "33.33 (0.00–66.67)"
    assert rows["CER (%) greedy, test_seen"][0] == "22.22 (0.00–44.44)"
    for metric, paper_value in {
        "WER (%) greedy, test_seen": "18.18",
        "CER (%) 4gram, test_seen": "6.94",
        "Speaker accuracy (%), test_seen": "97.64",
        "TTS MCD (pymcd DTW), test_unseen": "5.01",
        "Conversion Distill-MOS, test_seen": "NISQA",
    }.items():
        assert paper_value in rows[metric][-2] and "–" in rows[metric][0]
    assert ("asr_only" in rows[""]) == (not is_old) and "nan" not in rows["Memory (MB)"]
    assert "REF:" in (workdir / "exp/tiny/joint/decode/test_seen.greedy.errors").read_text()
    packed = joint.load(workdir / "exp/tiny/model")
    assert packed.runtime.vocoder is not None and packed.speak("Hello.").duration > 0


def test_librispeech_is_prepared_from_its_layout(sentence, tmp_path, capsys):
    for speaker, subset in enumerate(("train-clean-100", "train-other-500", "dev-clean", "test-clean"), 1):
        chapter = tmp_path / "LibriSpeech" / subset / str(speaker) / "7"
        sentence.audio.save(chapter / f"{speaker}-7-0000.flac")
        (chapter / f"{speaker}-7.trans.txt").write_text(f"{speaker}-7-0000 {sentence.text.upper()}\n")
    options = ["librispeech", "--corpus", str(tmp_path), "--workdir", str(tmp_path / "work"), "--config", "tiny"]
    assert main([*options, "--stage", "6"]) == 2 and "needs stage 3" in capsys.readouterr().err
    assert main([*options, "--stop_stage", "4"]) == 0
    data = tmp_path / "work" / "data"
    speakers = {name: [u.speaker for u in read_lists([data / name])] for name in (data / "sets").read_text().split()}
    assert speakers == {"train": ["1", "2"], "valid": ["3"], "test_clean": ["4"]}
    assert (data / "valid" / "phonemes").read_text().startswith("3-7-0000 P L IY1 Z B R IH1 NG")


def write_miniature_base_archives(directory):
    """Write each archive of egs/base to `directory`, under its published name and in its published layout."""

    def write_audio(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, np.zeros(1600), 16_000)

    for subset, keys in {
        "dev-clean": ["1272-128104-0000", "1272-135031-0014", "1272-135031-0002", "174-168635-0000", "251-1-0000"],
        "dev-other": ["1255-138279-0000"],
        "train-clean-100": ["19-198-0000", "103-1240-0000"],
    }.items():
        for key in keys:
            chapter = directory.joinpath(subset, "LibriSpeech", subset, *key.split("-")[:2])
            write_audio(chapter / f"{key}.flac")
            with (chapter / f"{key[:-5]}.trans.txt").open("a") as file:
                file.write(f"{key} WHERE IS THAT\n")
    for name in ("cmu_us_bdl_arctic", "cmu_us_slt_arctic"):
        prompts = {"arctic_a0001": "One, two.", "arctic_a0080": "Three.", "arctic_b0490": "Four."}
        write_text(directory / name / name / "etc/txt.done.data", [f'( {key} "{prompts[key]}" )' for key in prompts])
        for key in prompts:
            write_audio(directory / name / name / "wav" / f"{key}.wav")
    root = directory / "speechocean762" / "speechocean762"
    for subset, ages in {"train": {"0001": 6, "0036": 21}, "test": {"0024": 25}}.items():
        speakers = {f"0{speaker}{index:04}": speaker for speaker in ages for index in range(20)}
        paths = {key: f"WAVE/SPEAKER{speaker}/{key}.WAV" for key, speaker in speakers.items()}
        tables = {"wav.scp": paths, "text": dict.fromkeys(paths, "IT'S HARD"), "utt2spk": speakers, "spk2age": ages}
        for name, table in tables.items():
            write_text(root / subset / name, [f"{key}\t{value}" for key, value in table.items()])
        for path in paths.values():
            write_audio(root / path)
    for key in ("p239_025", "p239_103", "p225_025"):
        write_audio(directory / "VCTK-Corpus-0.92" / "wav48_silence_trimmed" / key[:4] / f"{key}_mic1.flac")
        write_text(directory / "VCTK-Corpus-0.92" / "txt" / key[:4] / f"{key}.txt", [TEXT])
    for source in list(directory.iterdir()):
        shutil.make_archive(source, {"cmu_": "bztar", "VCTK": "zip"}.get(source.name[:4], "gztar"), source)


def test_base_recipe_builds_manifests_from_public_archives(tmp_path, monkeypatch, capsys):
    mirror, data = tmp_path / "mirror", tmp_path / "data"
    write_miniature_base_archives(mirror)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=mirror)) as http:
        threading.Thread(target=http.serve_forever, daemon=True).start()
        paths = [mirror / archive.url.rpartition("/")[2] for archive in CORPORA["base"].archives]
        url = f"http://127.0.0.1:{http.server_port}"
        archives = [Archive(f"{url}/{p.name}", f"sha256:{hashlib.sha256(p.read_bytes()).hexdigest()}") for p in paths]
        monkeypatch.setitem(CORPORA, "base", CORPORA["base"]._replace(archives=archives))
        status = main(["base", f"--workdir={tmp_path}", f"--runs={EGS / 'base/runs.yaml'}", "--stop_stage=3"])
        http.shutdown()
    assert status == 0 and "lacks these speakers of splits.yaml: ls1088" in capsys.readouterr().err
    sets = {name: read_lists([data / name]) for name in (data / "sets").read_text().split()}
    ids = {name: {u.id.removeprefix(f"{u.speaker}-") for u in utterances} for name, utterances in sets.items()}
    assert ids == {
        "train": {"1272-128104-0000", "19-198-0000", "p239_025"}
        | {"bdl_arctic_a0001", "slt_arctic_a0001", "slt_arctic_a0080"},
        "valid": {"1272-135031-0014", "bdl_arctic_a0080"},
        "test_seen": {"1272-135031-0002", "p239_103"},
        "test_unseen": {"174-168635-0000"},
        "test_noisy": {"1255-138279-0000"},
        "test_parallel": {"bdl_arctic_b0490", "slt_arctic_b0490"},
        "speaker_extra": {f"so0{speaker}{index:04}" for speaker in ("0024", "0036") for index in range(0, 20, 2)},
    }
    assert {u.speaker for u in sets["train"]} == {"ls1272", "ls19", "bdl", "slt", "p239"}
    assert sets["train"][0].text == "One, two." and len((data / "pairs").read_text().splitlines()) == 2


def test_base_splits_reproduce_prepared_manifests(speech, tmp_path, monkeypatch):
    names = ("train", "valid", "test_seen", "test_unseen", "test_noisy", "test_parallel")
    expected = {name: read_lists([speech / f"{name}.jsonl"]) for name in names}
    monkeypatch.setattr(base_corpus.librispeech, "read_librispeech", lambda _: {})
    monkeypatch.setattr(base_corpus.arctic, "read_arctic", lambda *_: [])
    monkeypatch.setattr(base_corpus.speechocean, "read_speechocean", lambda *_: [])
    monkeypatch.setattr(base_corpus.vctk, "read_vctk", lambda _: [u for name in names for u in expected[name]])
    assert base_corpus.build_base_manifests(tmp_path) == expected | {"train_accented": []}


@pytest.mark.slow
@pytest.mark.parametrize(("recipe", "held_out_set"), [("an4", "valid"), ("base", "test_unseen")])
def test_held_out_speakers_of_prepared_manifests_are_not_in_train(speech, tmp_path, recipe, held_out_set):
    command = [EGS / recipe / "run.sh", "--corpus", speech, "--workdir", tmp_path, "--stop_stage", "3"]
    subprocess.run(command, check=True)
    train, held_out = ({u.speaker for u in read_lists([tmp_path / "data" / name])} for name in ("train", held_out_set))
    assert len(train) > 60 and len(held_out) == 8 and not train & held_out


@pytest.mark.slow
def test_real_vctk_transcripts_are_split_without_leakage(speech, tmp_path):
    extract_archive(speech / "vctk080_text.tar.gz", tmp_path)
    texts = read_transcripts(tmp_path / "VCTK-Corpus" / "txt")
    assert len(texts) == 44_085 and texts["p376_001"] == TEXT
    assert not [text for text in set(texts.values()) if text[-1] in ')"' or not (transcript(text) and pronounce(text))]

    sets = split_vctk({"all": [Utterance(key, tmp_path, text, key.split("_")[0], 3.0) for key, text in texts.items()]})
    ids = {name: {u.id for u in utterances} for name, utterances in sets.items()}
    speakers = {name: {u.speaker for u in utterances} for name, utterances in sets.items()}
    assert sum(map(len, ids.values())) == 44_085 and not any(a & b for a, b in combinations(ids.values(), 2))
    assert speakers["test_unseen"] == VCTK_UNSEEN_SPEAKERS and not speakers["train"] & VCTK_UNSEEN_SPEAKERS
    assert speakers["train"] == speakers["valid"] == speakers["test_seen"]
    assert len(ids["test_seen"]) / (44_085 - len(ids["test_unseen"])) == pytest.approx(0.05, abs=0.001)
    pairs = select_conversion_pairs(sets["test_seen"])
    assert len(set(pairs)) == 670
    for a, b in pairs:
        assert {a, b} <= ids["test_seen"] and a[:4] != b[:4] and transcript(texts[a]) == transcript(texts[b])


def test_conversion_pairs_exclude_empty_transcripts(tmp_path):
    rows = [("a1", "", "a"), ("b1", "", "b"), ("a2", TEXT, "a"), ("b2", TEXT, "b")]
    utterances = [Utterance(key, tmp_path, text, speaker, 1.0) for key, text, speaker in rows]
    assert select_conversion_pairs(utterances) == [("a2", "b2"), ("b2", "a2")]


@pytest.mark.slow
def test_base_recipe_runs_all_stages(speech, tmp_path, write_jsonl_manifest):
    held_out = load_config(str(EGS / "base/speaker.yaml")).data.hold_out
    for path in speech.glob("*.jsonl"):
        subset = sample_per_speaker([u for u in read_lists([path]) if 2.5 < u.duration < 6], 2)
        write_jsonl_manifest(
            tmp_path / path.name, subset[:4] + [u for u in subset[4:] if u.speaker in held_out and path.stem == "train"]
        )
    options = ["--corpus", tmp_path, "--workdir", tmp_path / "work", "--minutes", "1e-9", "--limit", "1"]
    subprocess.run([EGS / "base/run.sh", *options, "--set", "train.aligner_steps=0"], check=True)
    speakers, packed = (joint.load(tmp_path / "work/exp/base" / name) for name in ("speakers", "model"))
    assert packed.runtime.info.thresholds == speakers.runtime.info.thresholds
    assert packed.runtime.info.config == load_config("base", ["model.speaker.voice_head=true"]).model
    assert packed.speak("Hello.").duration > 0
    bundle = joint.load(tmp_path / "work/exp/base/bundle").runtime
    assert bundle.bundle and bundle.info.front_end and bundle.info.encoder == "whisper-small"
