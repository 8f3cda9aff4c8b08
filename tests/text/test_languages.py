"""Mandarin and grapheme-based text rules, and models that use them."""

import json
import math
import shutil
import tarfile

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file
from serving import load_protos, run_server

import joint
from egs.driver.stages import main as recipe
from joint.audio.waveform import to_pcm16
from joint.cli.main import main
from joint.config import LanguageConfig
from joint.data.lists import read_lists
from joint.decoding.ctc import TimedWord, decode_greedy_text
from joint.decoding.ctc_beam_search import decode_ctc_beam
from joint.decoding.homophones import convert_pinyin_to_characters
from joint.files import write_text
from joint.storage.model_directory import read_model_info
from joint.text.languages import get_language
from joint.text.ngram import generate_arpa_lines
from joint.text.symbols import symbols_to_ids, words_to_tokens

ZH, PINYIN = (get_language(LanguageConfig("zh", units)) for units in ("characters", "pinyin"))


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("绿 是 阳春 烟 景", "绿是阳春烟景"),
        ("\ufeff你好，　世界！（“测试”）", "你好世界测试"),
        ("打开 ＷｉＦｉ 和Let It Go", "打开wifi和let it go"),
        ("设定２９度", "设定二十九度"),
        ("10 15 110 101 1005 10010 2000 120000", "十十五一百一十一百零一一千零五一万零一十两千十二万"),
        ("共1,204人", "共一千二百零四人"),
        ("1,200,000,000", "十二亿"),
        ("2024年3月5日 7:05", "二零二四年三月五日七点零五分"),
        ("2024-03-05", "二零二四年三月五日"),
        ("涨12.5%到-3℃", "涨百分之十二点五到负三摄氏度"),
        ("8.5折，2个，第2个，1/3，3-5天，￥20", "八点五折两个第二个三分之一三到五天二十元"),
        ("13510837148 007 010-1234", "一三五一零八三七一四八零零七零一零一二三四"),
        ("二〇二四", "二零二四"),
    ],
)
def test_mandarin_normalization(written, expected):
    assert ZH.normalize_transcript(written) == expected


@given(st.text("一重行嗯呣㐂々𠀀あ019,.:%-/ 　，。aZé'\u200b"))
def test_mandarin_normalization_is_idempotent_and_tokens_are_in_vocabulary(text):
    transcript = ZH.normalize_transcript(text)
    assert ZH.normalize_transcript(transcript) == transcript and not any(map(str.isdigit, transcript))
    assert len(PINYIN.text_to_units(text)) == len(transcript)
    symbols_to_ids(words_to_tokens(ZH.pronounce(text), pauses=True), ZH.build_token_vocabulary([]))


def test_pinyin_depends_on_word_context_and_splits_into_initials_and_finals():
    assert PINYIN.text_to_units("重庆很重的OK") == ["chong2", "qing4", "hen3", "zhong4", "de5", "o", "k"]
    words = [(word.text, word.phonemes, word.mark) for word in ZH.pronounce("女儿，1.5A。")]
    assert words[:2] == [("女", ("n", "v3"), ""), ("儿", ("er2",), ",")]
    assert [text for text, *_ in words[2:]] == [*"一点五a"] and words[-1][1:] == (("A",), ".")


def test_grapheme_language_applies_configured_replacements_and_phonemes():
    german = get_language(LanguageConfig("de", replace={"€": " Euro "}, phonemes={"sch": "S", "x": "k s"}))
    assert german.normalize_transcript("„Gru\u0308ße“, gibt’s für ５€!") == "grüße gibt's für 5 euro"
    assert [word.phonemes for word in german.pronounce("Schax, so")] == [("S", "a", "k", "s"), ("s", "o")]
    assert get_language(LanguageConfig("hi")).normalize_transcript("नमस्ते, दुनिया।") == "नमस्ते दुनिया"
    assert [*ZH.split_passages(["你好。再", "见"])] == ["你好。", "再见"]


@pytest.fixture
def ngram(tmp_path):
    write_text(tmp_path / "lm.arpa", generate_arpa_lines(["城市很大", "这是事实", "打开wifi", "城市"]))
    return joint.LanguageModel(tmp_path / "lm.arpa")


def test_ngram_selects_among_homophones(ngram):
    lexicon = PINYIN.build_lexicon(["这是", "是是", "城市事"])
    assert lexicon["shi4"].startswith("是") and "室" in lexicon["shi4"]
    for syllables, text in (("cheng2 shi4", "城市"), ("zhe4 shi4 shi4 wifi", "这是事wifi")):
        words = convert_pinyin_to_characters([TimedWord(item, 0, 1) for item in syllables.split()], lexicon, ngram)
        assert "".join(word.text for word in words) == text


def test_ngram_beam_search_over_characters(ngram):
    characters = ("", " ", *"城市是很大")
    probabilities = np.full((4, 7), 1e-6)
    probabilities[[0, 1, 1, 2, 3], [2, 3, 4, 5, 6]] = [1, 0.4, 0.6, 1, 1]
    scores = np.log(probabilities).astype(np.float32)
    assert decode_greedy_text(scores, characters) == "城是很大"
    assert [word.text for word in decode_ctc_beam(scores, characters, ngram)] == [*"城市很大"]


def test_mandarin_scoring_uses_training_normalization(cli, write_jsonl_manifest, tmp_path):
    rows = [{"id": "a", "wav": "a.wav", "text": "设定 ２９ 度。", "speaker": "s", "duration": 1}]
    (tmp_path / "hypotheses.txt").write_text("a 设定二十九都\n")
    arguments = [
        "--data",
        write_jsonl_manifest(tmp_path / "list.jsonl", rows),
        "--hypotheses",
        tmp_path / "hypotheses.txt",
    ]
    result = cli("evaluate", *arguments, "--normalize", "mandarin", "--json")
    assert json.loads(result.out)["asr"] == {"cer": 16.67}


def test_init_from_english_model_remaps_vocabulary_of_new_language(
    tiny_model, tone_manifest, cli, train_arguments, write_jsonl_manifest, tmp_path
):
    rows = [
        {"id": u.id, "wav": u.wav, "text": "Süße Öfen", "speaker": u.speaker, "duration": u.duration}
        for u in read_lists([tone_manifest])
    ]
    data, output_directory = write_jsonl_manifest(tmp_path / "de.jsonl", rows), tmp_path / "de"
    arguments = train_arguments(output_directory, "model.language.code=de", "train.lr=1e-9", data=data)
    assert cli(*arguments, "--init", tiny_model).status == 0
    old, new = (read_model_info(item).characters for item in (tiny_model, output_directory))
    assert new[2:] == (*"efnsßöü",)
    before, after = (load_file(item / "model.safetensors")["ctc.weight"] for item in (tiny_model, output_directory))
    np.testing.assert_allclose(after[new.index("s")], before[old.index("s")], atol=1e-3)
    model = joint.load(output_directory)
    assert model.speak("Öfen!").duration > 0
    with pytest.raises(joint.JointError, match="'x' is not in this model's vocabulary"):
        model.speak("Xen")
    assert cli("data", "ngram", data, "--model", output_directory, "-o", tmp_path / "de.arpa").status == 0
    assert "süße" in joint.LanguageModel(tmp_path / "de.arpa").vocabulary


@pytest.fixture(scope="module")
def mandarin(speech):
    return [u for u in read_lists([speech / "mandarin.jsonl"]) if u.duration < 3][::20][:5]


@pytest.mark.slow
@pytest.mark.parametrize("units", ["pinyin", "characters"])
def test_mandarin_model_trains_exports_streams_and_serves(
    units, mandarin, cli, train_arguments, write_jsonl_manifest, tmp_path
):
    data, output_directory, bundle = (
        write_jsonl_manifest(tmp_path / "zh.jsonl", mandarin),
        tmp_path / "zh",
        tmp_path / "bundle",
    )
    settings = [f"model.language={{code: zh, units: {units}}}", "model.shared.blocks=2", "model.attention.blocks=1"]
    settings += ["train.steps=200", "train.warmup=20", "data.batch_seconds=16", "data.noise=0", "train.average=0.9"]
    assert (
        main(
            [*train_arguments(output_directory, *settings, config="transformer_small", data=data), "--valid", str(data)]
        )
        == 0
    )
    exported = cli("export", "--model", output_directory, "--data", data, "--out", bundle)
    assert exported.out.startswith("CER, points added") and b"MatMulInteger" in (bundle / "hear.onnx").read_bytes()
    scores = json.loads(cli("evaluate", "--model", bundle, "--data", data, "--json").out)["asr"]
    assert scores.keys() == {"cer"} and scores["cer"] < 5
    utterance, pb = mandarin[0], load_protos()[0]
    text, audio = ZH.normalize_transcript(utterance.text), utterance.wav.read_bytes()
    for decoder in ("attention", "ctc", "joint"):
        assert cli("asr", utterance.wav, "--model", output_directory, "--decoder", decoder).out == f"{text}\n"
    assert "".join(cli("asr", utterance.wav, "--model", bundle, "--format", "srt").lines[2::4]) == text
    with run_server(joint.load(bundle)) as server:

        def post(**form):
            return server.http.post("/v1/audio/transcriptions", files={"file": audio}, data=form)

        assert post().json()["text"] == text and post(language="en").status_code == 400
        verbose = post(language="zh-CN", response_format="verbose_json").json()
        assert verbose["language"] == "chinese"
        assert "".join(segment["text"].strip() for segment in verbose["segments"]) == text
        assert server.rpc.Transcribe(pb.TranscribeRequest(audio=audio, written=True)).text == text
        chunks = np.array_split(utterance.load_audio(), math.ceil(utterance.duration * 10))
        updates = server.rpc.Listen(iter([pb.ListenRequest(pcm=to_pcm16(chunk)) for chunk in chunks]))
        assert "".join(update.text for update in updates if update.final) == text


def write_thchs30_corpus(root, utterances):
    for index, (split_name, utterance) in enumerate(zip(["train"] * 3 + ["dev", "test"], utterances, strict=True)):
        name = f"A1{index % 2}_{index}.wav"
        for directory in ("data", split_name):
            (root / directory).mkdir(parents=True, exist_ok=True)
        soundfile.write(root / "data" / name, utterance.load_audio(), 16_000)
        (root / "data" / f"{name}.trn").write_text(f"{' '.join(utterance.text)} l =\npin1 yin1\np in1\n")
        (root / split_name / name).symlink_to(f"../data/{name}")
        (root / split_name / f"{name}.trn").write_text(f"../data/{name}.trn\n")


def write_aishell_corpus(root, utterances):
    """Write one archive per speaker, each with one recording that has no transcript."""
    lines = []
    for index, (split_name, utterance) in enumerate(zip(["train"] * 3 + ["dev", "test"], utterances, strict=True)):
        speaker = f"S000{index}"
        (directory := root / "wav" / split_name / speaker).mkdir(parents=True)
        for take in (1, 2):
            soundfile.write(directory / f"BAC009{speaker}W000{take}.wav", utterance.load_audio(), 16_000)
        lines.append(f"BAC009{speaker}W0001  {' '.join(utterance.text)} ")
        with tarfile.open(root / "wav" / f"{speaker}.tar.gz", "w:gz") as tar:
            tar.add(directory, f"{split_name}/{speaker}")
        shutil.rmtree(directory)
    write_text(root / "transcript" / "aishell_transcript_v0.8.txt", lines)


@pytest.mark.parametrize(
    ("name", "stop_stage"),
    [("thchs30", 3), ("aishell", 3), *(pytest.param(x, 12, marks=pytest.mark.slow) for x in ("thchs30", "aishell"))],
)
def test_mandarin_recipes_read_published_corpus_layouts(name, stop_stage, mandarin, tmp_path, request):
    {"thchs30": write_thchs30_corpus, "aishell": write_aishell_corpus}[name](tmp_path / f"data_{name}", mandarin)
    config, work_directory = request.config.rootpath / "egs" / name / f"{name}.yaml", tmp_path / "work"
    settings = ["train.steps=2", "model.shared.blocks=1", "model.attention={blocks: 1, beam: 2}"]
    arguments = [name, f"--corpus={tmp_path}", f"--workdir={work_directory}", f"--config={config}", "--ngpu=0"]
    assert recipe([*arguments, f"--stop_stage={stop_stage}", *(f"--set={item}" for item in settings)]) == 0
    splits = [read_lists([work_directory / "data" / item]) for item in ("train", "valid", "test")]
    assert [sorted(ZH.normalize_transcript(u.text) for u in split) for split in splits] == [
        sorted(ZH.normalize_transcript(u.text) for u in split) for split in (mandarin[:3], mandarin[3:4], mandarin[4:])
    ]
    if stop_stage > 3:
        results = (work_directory / "RESULTS.md").read_text()
        assert "CER (%) joint, test" in results and "CER (%) 4gram, test" in results and "WER" not in results
        assert joint.load(work_directory / "exp" / name / "bundle").language.name == "Chinese"
