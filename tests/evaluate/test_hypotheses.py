"""`joint evaluate --hypotheses`."""

import json
import subprocess
import sys

import pytest

REFERENCE, HYPOTHESIS = "turn on the kitchen lights", "turn of the kitchen light please"
FORMATS = {
    "kaldi": f"u2\nu1 {HYPOTHESIS}\n",
    "tabs and files": f"\ufeffaudio/my a.wav\t{HYPOTHESIS}\r\n\r\nC:\\b.wav\t\r\n",
    "trn": f"{HYPOTHESIS} (u1)\n(u2)\n",
    "plain": f"{HYPOTHESIS}\n\n",
    "speakers": "[S1] Turn of the [S2] kitchen light please.\n[S1] [noise]",
    "csv": 'sep=,\nID,Text,score\nu1,"Turn of, the kitchen light please",1\n,,\nu2,,0\n',
    "jsonl": f'{{"id": "u1", "text": "{HYPOTHESIS}"}}\n\n{{"id": "u2", "text": ""}}',
    "nemo": f'{{"audio_filepath": "b.wav", "text": "a", "pred_text": ""}}\n{{"id": "u1", "text": "{HYPOTHESIS}"}}',
    "failed file": f'{{"file": "my a.wav", "text": "{HYPOTHESIS}"}}\n{{"file": "b.wav", "error": "not audio"}}',
    "array": json.dumps([{"id": "u1", "text": HYPOTHESIS}, {"id": "u2", "text": ""}], indent=2),
    "mapping": json.dumps({"u1": HYPOTHESIS, "u2": ""}),
}


@pytest.fixture
def run_evaluation(cli, tmp_path, write_jsonl_manifest):
    def evaluate_hypotheses(hypotheses, *options, references=(REFERENCE, "one two three four five")):
        rows = [
            {"id": f"u{index}", "wav": wav, "text": text, "speaker": "s", "duration": 1}
            for index, (text, wav) in enumerate(zip(references, ("my a.wav", "b.wav"), strict=False), 1)
        ]
        (tmp_path / "hypotheses").write_bytes(hypotheses if isinstance(hypotheses, bytes) else hypotheses.encode())
        data = write_jsonl_manifest(tmp_path / "list.jsonl", rows)
        return cli("evaluate", "--data", data, "--hypotheses", tmp_path / "hypotheses", *options)

    return evaluate_hypotheses


def test_wer_counts_substitutions_and_insertions(run_evaluation):
    results = json.loads(run_evaluation(f"u1 {HYPOTHESIS}", "--json", references=[REFERENCE]).out)
    assert results["asr"]["wer"] == 60
    assert results["errors"] == {"substitutions": 2, "deletions": 0, "insertions": 1}
    rows = [line.split() for line in run_evaluation(HYPOTHESIS, references=[REFERENCE]).lines]
    assert ["asr", "wer", "60.00", "%"] in rows and rows[-1][:2] == ["normalization", "spoken"]


@pytest.mark.parametrize("format_name", FORMATS)
def test_all_formats_give_equal_error_counts(run_evaluation, format_name):
    errors = json.loads(run_evaluation(FORMATS[format_name], "--json").out)["errors"]
    assert errors == {"substitutions": 2, "deletions": 5, "insertions": 1}


@pytest.mark.parametrize(
    ("reference", "hypothesis", "rates"),
    [
        ("IT COSTS TWENTY FIVE DOLLARS", "It costs $25.", {"spoken": 0, "whisper": 0, "basic": 60, "none": 100}),
        ("MR LEE'S OK FOR HONESTY' SAKE", "mr lee's ok for honesty' sake", {"spoken": 0, "basic": 0}),
        ("Привет, мир!", "привет мор", {"basic": 50}),
    ],
)
def test_normalizations(run_evaluation, reference, hypothesis, rates):
    for name, rate in rates.items():
        results = json.loads(
            run_evaluation(f"u1 {hypothesis}", "--json", "--normalize", name, references=[reference]).out
        )
        assert (results["asr"]["wer"], [*results["normalization"]]) == (rate, [name])


def test_references_emptied_by_normalization_are_rejected(run_evaluation):
    assert "use --normalize basic" in run_evaluation("u1 мир", references=["мир"]).err


@pytest.mark.parametrize(
    ("hypotheses", "cause"),
    [
        ("u1 a\nu9 b\nu1 c", "1 missing: 'u2'; 1 not in the manifest: 'u9' (line 2); 1 repeated: 'u1' (lines 1 and 3)"),
        ("x1 a\nx2 b", "2 missing: 'u1', 'u2'; 2 not in the manifest"),
        ("one\ntwo\nthree", "has 3 for 2 utterances"),
        ("", "the file is empty"),
        ('{"id": "u1", "text": "a"}\n{"id": "u2", "text": null}', "line 2 needs"),
        ('{"id": "u1", "text": "a"}\n{oops', "line 2 column 2"),
        pytest.param('{"a":' * 100_000, "nested too deeply", id="deep"),
        ("id,text\nu1,a, b", "line 2 has more cells"),
        ("u1 a\nu2 b".encode("utf-16-le"), "save it as UTF-8"),
        pytest.param("u1 " + "a" * 1_000_001, "limit of 1,000,000", id="long"),
    ],
)
def test_invalid_file_gives_one_error_line(run_evaluation, hypotheses, cause):
    result = run_evaluation(hypotheses)
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1) and cause in result.err


def test_model_options_are_rejected(run_evaluation):
    assert "runs no model" in run_evaluation(FORMATS["kaldi"], "--limit", 1).err


def test_no_model_is_loaded(run_evaluation, tmp_path):
    run_evaluation(FORMATS["kaldi"])
    code = "import sys; from joint.cli.main import main; sys.exit(main() or 'joint.api' in sys.modules)"
    arguments = ["evaluate", "--data", tmp_path / "list.jsonl", "--hypotheses", tmp_path / "hypotheses"]
    subprocess.run([sys.executable, "-c", code, *arguments], check=True, timeout=120)


@pytest.mark.parametrize("options", [["--format", "text"], ["--format", "json"], ["--written", "--speakers"]])
def test_asr_command_output_is_accepted_as_hypotheses(cli, sentence, tmp_path, write_jsonl_manifest, options):
    row = {"id": "u", "wav": sentence.path, "text": sentence.text, "speaker": "s", "duration": 3}
    (tmp_path / "hypotheses").write_text(cli("asr", "--encoder=wav2vec2", sentence.path, *options).out)
    data = write_jsonl_manifest(tmp_path / "list.jsonl", [row])
    result = cli("evaluate", "--data", data, "--hypotheses", tmp_path / "hypotheses", "--json")
    assert json.loads(result.out)["asr"] == {"wer": 0, "cer": 0}
