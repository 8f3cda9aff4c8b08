"""Every Python name, command and option that the README, docs and notebooks of 0.5.1 show still works.

The import paths, keywords and attributes in this file are the interface under test: a refactoring must not
edit them. Most calls use the small model in tests/fixtures/format1.
"""

import json
import logging
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import analysis.cli
import analysis.cosines
import joint
from analysis.alignments import alignments
from analysis.embeddings import embeddings
from analysis.gradients import GradientWatch, gradients
from analysis.probe import speaker_probe
from joint.cli.main import main
from joint.data.lists import read_lists
from joint.data.utterance import Utterance
from joint.evaluate.synthetic import synthetic_corpus
from joint.tasks.subtitles import cues, to_srt, to_vtt
from joint.tasks.written import written
from joint.text.normalize import normalize
from joint.text.passages import passages
from joint.text.phonemes import PHONEMES, Word, pronounce
from joint.text.sentences import sentences
from joint.text.transcript import transcript
from joint.text.written import to_written
from joint.train.panel import join_panel
from joint.train.run import train
from tests.fixtures.format1.outputs import CLIP, CLIP_TEXT, FIXTURE_DIRECTORY, MANIFEST, VOICE_SAMPLE, copy_fixtures

REPOSITORY = FIXTURE_DIRECTORY.parents[2]
MODEL_CONFIG = "finished_run/config.yaml"
TRAINING_DATA = f"--train {MANIFEST} --valid {MANIFEST}"
UNKNOWN_OPTION = "--no-such-option"


@pytest.fixture(autouse=True)
def working_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(copy_fixtures(tmp_path))


@pytest.fixture
def small_model():
    return joint.load("model", device="cpu", store="new.db")


@pytest.fixture
def run_command(capfdbinary, monkeypatch):
    """Run a command line in process, check its exit status, and return its stdout and stderr as bytes."""
    for name in ("joint", "analysis"):  # a command's log handler must not outlive this test's capture
        monkeypatch.setattr(logging.getLogger(name), "handlers", [])

    def run(command_line, stdin=b"", expected_status=0):
        program, *arguments = shlex.split(command_line)
        Path("stdin").write_bytes(stdin)
        with open("stdin", encoding="utf-8") as stdin_file:
            monkeypatch.setattr(sys, "stdin", stdin_file)
            try:
                status = {"joint": main, "joint-analyze": analysis.cli.main}[program](arguments)
            except SystemExit as stop:
                status = stop.code
        captured = capfdbinary.readouterr()
        assert status == expected_status, captured.err.decode()
        return captured

    return run


def test_load_options():
    model = joint.load(
        "model",
        device="cpu",
        threads=torch.get_num_threads(),
        vocoder="griffin-lim",
        store="new.db",
        runtime="torch",
        decoder="joint",
        beam=2,
    )
    assert model.transcribe(CLIP).text == CLIP_TEXT
    assert model.speak("open").duration > 0
    with pytest.raises(joint.JointError):
        model.transcribe("missing.wav")


def test_transcription_results(small_model):
    result = small_model.transcribe(CLIP, speakers=True, written=True)
    assert result.text.endswith("Open the red door.")
    for word in result.words:
        assert word.text and word.start < word.end and 0 <= word.confidence <= 1
        assert word.speaker == "speaker 1"
    assert {"text", "start", "end", "confidence", "speaker"} <= set(pd.DataFrame(result.words))

    chunks = list(small_model.transcribe_pieces(CLIP, speakers=False))
    assert " ".join(chunk.text for chunk in chunks).split() == CLIP_TEXT.split()
    assert chunks[-1].duration > 0


def test_language_model(small_model, run_command):
    run_command(f"joint data ngram {MANIFEST} -o 4gram.arpa --model model")
    language_model = joint.LanguageModel("4gram.arpa", weight=0.5, word_bonus=1.0)
    assert small_model.transcribe(CLIP, language_model).text == CLIP_TEXT
    result = run_command(f"joint asr {CLIP} --model model --lm 4gram.arpa --lm-weight 0.5 --word-bonus 1")
    assert result.out.decode().strip() == CLIP_TEXT


def test_streaming_recognition(shipped, sentence, run_command):
    chunks = np.array_split(sentence.audio.samples.repeat(3), 3)
    recognizer = shipped.recognizer(rate=48_000)
    updates = [update for chunk in chunks for update in recognizer.feed(chunk)]
    updates += recognizer.finish()
    last = updates[-1]
    assert last.final and last.text == sentence.text and last.start < last.end and last.words
    assert [update.text for update in shipped.transcribe_stream(chunks, 48_000)] == [update.text for update in updates]

    pcm = (sentence.audio.samples * 32767).astype("<i2").tobytes()
    result = run_command("joint asr --stream --rate 16000 --format json --written", stdin=pcm)
    assert {"text", "final", "start", "end", "words"} <= set(json.loads(result.out.splitlines()[-1]))


def test_synthesis_and_conversion(small_model):
    first_voice, second_voice = small_model.voices[:2]
    audio = small_model.speak(CLIP_TEXT, voice=first_voice)
    assert isinstance(audio, joint.Audio) and audio.samples.dtype == np.float32 and audio.rate == 16_000
    assert audio.duration == len(audio.samples) / audio.rate
    for suffix in ("wav", "flac", "ogg", "opus", "mp3"):
        audio.save(f"speech.{suffix}")
        assert Path(f"speech.{suffix}").stat().st_size > 0
    fragments = ["open the r", "", None, "ed door"]
    assert np.array_equal(np.concatenate(list(small_model.speak_pieces(fragments))), audio.samples)
    assert np.array_equal(small_model.speak(fragments).samples, audio.samples)
    assert small_model.speak("open", voice=VOICE_SAMPLE).duration > 0

    converted = small_model.convert(CLIP, voice=second_voice)
    chunks = list(small_model.convert_pieces(CLIP, voice=second_voice))
    assert np.array_equal(np.concatenate(chunks), converted.samples)


def test_alignment_and_embeddings(small_model):
    assert [word.text for word in small_model.align(CLIP, CLIP_TEXT)] == CLIP_TEXT.split()
    assert np.linalg.norm(small_model.embed_speaker(CLIP)) == pytest.approx(1, abs=1e-4)
    assert small_model.embed_speech(CLIP).shape[1:] == small_model.embed_text(CLIP_TEXT).shape[1:] == (24,)


def test_speaker_recognition(small_model):
    small_model.enroll("ada", CLIP, CLIP)
    identity = small_model.identify(CLIP)
    assert identity.name == "ada" and identity.score > 0.99
    assert small_model.verify(CLIP, CLIP).same


def test_audio_input_types(small_model, sentence):
    samples, rate = sentence.audio.samples, sentence.audio.rate
    expected = small_model.embed_speaker(sentence.path)
    with open(sentence.path, "rb") as file:
        for source in (
            file,
            joint.Audio(samples=samples, rate=rate),
            joint.Audio(torch.tensor(np.stack([samples, samples])), rate),
            joint.Audio((np.stack([samples, samples], axis=1) * 32767).astype(np.int16), rate),
        ):
            assert small_model.embed_speaker(source) @ expected > 0.999


def test_text_functions():
    assert normalize(text="The FBI paid $4.50.") == "the F B I paid four dollars fifty cents."
    assert transcript(text="It's $25, Dr. Lee.") == "it's twenty five dollars doctor lee"
    words = pronounce(text="Go now. Stop.")
    last = words[-1]
    assert last == Word(text="stop", phonemes=last.phonemes, mark=".")
    assert len(PHONEMES) == 69 and set(last.phonemes) <= set(PHONEMES)
    assert [len(group) for group in sentences(words=words, max_phonemes=200)] == [2, 1]
    assert [passage.strip() for passage in passages(fragments=["Go n", "ow. Stop."])] == ["Go now.", "Stop."]
    assert list(to_written(words=["twenty", "five", "dollars"])) == [("$25.", 3)]


def test_written_form_and_subtitles(small_model):
    words = written(small_model.transcribe(CLIP).words)
    assert len(cues(words=words)) == 1
    assert to_srt(words).startswith("1\n") and "Open the red door." in to_srt(words)
    assert to_vtt(words).startswith("WEBVTT") and "Open the red door." in to_vtt(words)


def test_training_callbacks_and_gradient_watch():
    steps, watch = [], GradientWatch(Path("analysis"), every=2, batches=2)
    overrides = ["train.steps=2", "data.batch_seconds=3"]
    callbacks = [lambda task, step: steps.append(step), watch]
    train(MODEL_CONFIG, [Path(MANIFEST)], Path(MANIFEST), Path("run"), overrides=overrides, callbacks=callbacks)
    assert steps == [0, 1, 2]
    assert watch.report.figures["training"].axes


def test_join_panel():
    overrides = ["train.steps=1", "model.tasks=[speaker]", "model.speaker.mel={window: 512, hop: 160}"]
    train(MODEL_CONFIG, [MANIFEST], MANIFEST, "speaker", overrides=overrides)
    join_panel(Path("speaker"), [Path("speaker")], Path("ensemble"))
    assert joint.load("ensemble").embed_speaker(CLIP).shape == (2 * 16,)


def test_gradient_report():
    report = gradients(read_lists([MANIFEST]), "finished_run", batches=2, best=False, config=MODEL_CONFIG)
    shared_columns = {"pair", "comparison", "draws", "conflict", "cosine", "norm_ratio"}
    shared_columns |= {"conflict_low", "conflict_high", "cosine_low", "cosine_high"}
    assert shared_columns | {"module", "layers"} <= set(report.tables["modules"])
    assert shared_columns | {"layer"} <= set(report.tables["layers"])
    assert len(report.tables["modules"].query("module == 'all' and comparison == 'between tasks'"))
    assert {"modules", "layers"} <= set(report.figures)
    assert callable(analysis.cosines.measure)  # the docs give its name, and no call


def test_embedding_report(small_model):
    options = {"speaker_utterances": 9, "frame_utterances": 9, "points": 60}
    report = embeddings(read_lists([MANIFEST]), small_model, **options)
    scores = report.tables["scores"]
    assert {"nearest centroid", "silhouette", "retrieval", "speaker probe"} <= set(scores["measure"])
    assert scores["of"].str.endswith("speakers").any() and scores["of"].str.startswith("frames").any()
    assert "chance" in scores and {"speakers", "frames"} <= set(report.figures)


def test_alignment_report(sentence):
    utterance = Utterance("spoken", sentence.path, sentence.text, "slt", sentence.audio.duration)
    report = alignments([utterance], limit=1, seconds=1)
    assert report.figures["utterance-1"].axes
    report.save("reports")
    assert Path("reports/alignments-tokens.csv").is_file()


def test_speaker_probe():
    speakers, utterance_ids = np.arange(60) // 30, np.arange(60) // 10
    assert speaker_probe(np.eye(2)[speakers], speakers, utterance_ids)[0] == 1


def test_synthetic_corpus(small_model):
    utterances = synthetic_corpus(small_model, "synthetic")
    assert len(read_lists(["synthetic/list.jsonl"])) == len(utterances) > 0


@pytest.mark.parametrize(
    ("command_line", "expected_stdout", "expected_file"),
    [
        (f"joint asr {CLIP} --device cpu --threads 1 --runtime torch", CLIP_TEXT, None),
        (f"joint asr {CLIP} --decoder joint --beam 2 --format text", CLIP_TEXT, None),
        (f"joint asr {CLIP} --speakers --written", "[speaker 1] Open the red door.", None),
        (f"joint asr {CLIP} --format vtt", "WEBVTT", None),
        ("joint asr corpus --format srt --out-dir subtitles", "slt-0.srt", "subtitles/slt-0.srt"),
        ("joint tts open -o out.wav --voice bdl --speed 1.5 --pitch 2 --vocoder vocoder", "", "out.wav"),
        ("joint tts open -o out.wav --voice José --store voices.db --vocoder source-filter", "", "out.wav"),
        ("joint tts --list-voices", "bdl", None),
        (f"joint vc {CLIP} --voice {VOICE_SAMPLE} -o out.flac --pitch -2 --vocoder vocoder", "", "out.flac"),
        (f"joint speaker identify {CLIP} --store voices.db --threshold -1", "李雷\t", None),
        (f"joint speaker verify {CLIP} {CLIP}", "same\t", None),
        (f"joint speaker embed {CLIP} -o out.npy", "", "out.npy"),
        (f"joint align {CLIP} '{CLIP_TEXT}' --format text", "door", None),
        (f"joint align {CLIP} '{CLIP_TEXT}' --format json", '"phonemes"', None),
        (f"joint evaluate --data {MANIFEST} --tasks asr --limit 2 --json", '"wer"', None),
        ("joint fetch", "", None),
        (
            f"joint-analyze gradients --data {MANIFEST} --out reports --batches 2 --best "
            f"--config {MODEL_CONFIG} --set data.batch_seconds=3",
            "gradients.html",
            "reports/gradients-modules.csv",
        ),
        (
            f"joint-analyze alignments --data {MANIFEST} --out reports --limit 1 --seconds 1",
            "alignments.html",
            "reports/alignments-tokens.csv",
        ),
    ],
)
def test_model_command(run_command, command_line, expected_stdout, expected_file):
    assert expected_stdout in run_command(f"{command_line} --model model").out.decode()
    assert expected_file is None or Path(expected_file).is_file()


def test_standard_input_and_output(run_command):
    result = run_command("joint asr - --format json --model model", stdin=Path(CLIP).read_bytes())
    row = json.loads(result.out)
    assert row["text"] == CLIP_TEXT and {"file", "duration"} <= set(row)
    assert {"text", "start", "end", "confidence", "speaker"} <= set(row["words"][0])
    assert len(run_command("joint tts - -o - --model model", stdin=CLIP_TEXT.encode()).out) > 16_000
    assert len(run_command(f"joint vc {CLIP} --voice bdl -o - --model model").out) > 16_000


def test_voice_store_commands(run_command, monkeypatch):
    monkeypatch.setenv("JOINT_STORE", "new.db")
    run_command(f"joint speaker enroll ada {CLIP} {VOICE_SAMPLE}")
    assert run_command("joint speaker list --store new.db").out.split()[0] == b"ada"
    run_command("joint speaker remove ada")
    assert run_command("joint speaker list").out == b""


def test_data_commands(run_command):
    run_command(f"joint data convert {MANIFEST} kaldi")
    run_command("joint data convert --run-commands kaldi converted.jsonl")
    assert run_command("joint data validate kaldi converted.jsonl").out.count(b"9 utterances") == 2


@pytest.mark.parametrize("normalizer", ["spoken", "basic", "mandarin", "whisper", "none"])
def test_hypothesis_scoring(run_command, normalizer):
    Path("hypotheses.txt").write_text(f"{CLIP_TEXT}\n" * 9)
    options = f"--hypotheses hypotheses.txt --normalize {normalizer} --json"
    assert json.loads(run_command(f"joint evaluate --data {MANIFEST} {options}").out)["asr"]["cer"] > 0


def test_train_and_export_commands(run_command):
    options = "--init model --minutes 5 --set train.steps=1 --set 'model.tasks=[speaker]'"
    run_command(f"joint train --config finetune {TRAINING_DATA} --out run {options} --set 'train.freeze=[]'")
    run_command(f"joint export --model run --out exported --data {MANIFEST} --limit 2 --exact --wer-limit 2")
    assert joint.load("exported").embed_speaker(CLIP).shape == (16,)


@pytest.mark.parametrize(
    "preset",
    [
        "base",
        "base_speaker",
        "finetune",
        "paper",
        "tiny",
        "transformer",
        "transformer_small",
        "source_filter",
        "tiny_vocoder",
        "source_filter_sharp",
        "melgan",
        "melgan_correction",
        "melgan_gpu",
        "front_end",
        "prune",
    ],
)
def test_preset_loads(run_command, preset):
    """The config is validated before the manifests are read, so the only error is the missing manifest."""
    options = f"--config {preset} --train missing.jsonl --valid {MANIFEST} --out run"
    assert b"missing.jsonl" in run_command(f"joint train {options}", expected_status=2).err


@pytest.mark.parametrize(
    "command_line",
    [
        "joint serve --host 127.0.0.1 --port 0 --grpc-port 0 --api-key key --workers 2 --queue 8 "
        "--max-megabytes 1 --max-seconds 60 --model model --device cpu --threads 1 --runtime onnx "
        "--vocoder melgan --store voices.db --decoder ctc --beam 1",
        f"joint evaluate --data {MANIFEST} {MANIFEST} --tasks speaker,tts,vc --references {MANIFEST} "
        "--decoder attention --beam 1",
        f"joint-analyze embeddings --data {MANIFEST} --out reports --model model --device cpu --threads 1 "
        "--speaker-utterances 9 --frame-utterances 9 --points 60",
        f"joint-analyze train --every 250 --batches 8 --config tiny {TRAINING_DATA} --out run --init base "
        "--minutes 1 --set train.steps=1",
    ],
)
def test_long_running_command_parses(run_command, command_line):
    """`UNKNOWN_OPTION` stops the command after parsing, and must be the only rejected argument."""
    stderr = run_command(f"{command_line} {UNKNOWN_OPTION}", expected_status=2).err.decode()
    assert f"unrecognized arguments: {UNKNOWN_OPTION}" in stderr


@pytest.mark.parametrize(
    "command_line",
    [
        "egs/an4/run.sh --corpus corpus --workdir work --stage 1 --stop_stage 6 --config tiny "
        "--set train.steps=1 --vocoder_config tiny_vocoder --vocoder_set train.steps=1 --voices_config tiny "
        "--sharpen_config source_filter_sharp --speaker_config base_speaker --panel_config base_speaker "
        "--front_end_config front_end --baselines --minutes 1 --limit 5 --url file:///missing.zip "
        "--checksum 0 --nj 1 --ngpu 0 --torchrun '--nnodes 2'",
        "egs/multitask/run.sh --corpus corpus --parts an4 base memory --nj 2 --workdir work --set train.steps=1",
    ],
)
def test_recipe_command_parses(command_line):
    script, *arguments = shlex.split(command_line)
    environment = os.environ | {"PYTHON": sys.executable}
    command = [REPOSITORY / script, *arguments, UNKNOWN_OPTION]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert f"unrecognized arguments: {UNKNOWN_OPTION}" in result.stderr


@pytest.mark.parametrize("package", ["joint", "analysis"])
def test_package_runs_as_module(package):
    """torchrun starts training with `-m joint` or `-m analysis`."""
    command = [sys.executable, "-m", package, "train", "--help"]
    assert "--config" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
