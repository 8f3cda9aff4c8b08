"""Recipes decide which stages and runs to execute from their options and the content of their inputs."""

import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest

from egs.driver import stages, training
from egs.driver.workspace import Workspace, build_parser
from egs.multitask import runs
from joint import JointError
from joint.cli.main import main
from joint.data.lists import read_lists, write_manifest
from joint.files import write_atomically
from joint.signals import handle_signals, unwind_on_termination

REPOSITORY = Path(__file__).resolve().parents[2]
SETTINGS = ["model.tasks=[asr]", "train.steps=2", "data.batch_seconds=4"]


class InProcessTraining:
    """Replaces `subprocess.Popen` for `python -m joint train`."""

    stderr = SimpleNamespace(read1=bytes)

    def __init__(self, command, **_):
        self.returncode = main(command[3:])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass


def write_corpus(directory, tone_manifest):
    shutil.copytree(tone_manifest.parent, directory)
    rows = [json.loads(line) for line in tone_manifest.read_text().splitlines()]
    for name, speakers in (("an4_train", "abcdefghijk"), ("an4_test", "yz")):
        subset = [rows[index % 8] | {"id": f"{speaker}1", "speaker": speaker} for index, speaker in enumerate(speakers)]
        (directory / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in subset))


def edit_transcripts(path):
    path.write_text(path.read_text().replace("one two", "ten two").replace("no way", "no day"))


def list_arguments(root):
    arguments = ["an4", f"--corpus={root / 'corpus'}", f"--workdir={root}", "--config=tiny", "--ngpu=0"]
    return [*arguments, *(f"--set={setting}" for setting in SETTINGS)]


@pytest.fixture
def run_recipe(cli, capsys, monkeypatch):
    """Run the recipe in this process. The slow stages 4, 8 and 9 are stubs."""
    monkeypatch.setattr(training, "subprocess", SimpleNamespace(Popen=InProcessTraining, PIPE=None))
    for stage in (4, 8, 9):
        monkeypatch.setitem(stages.STAGES, stage, (lambda _: None, stages.STAGES[stage][1]))

    def run(root, *arguments):
        status, output = stages.main([*list_arguments(root), *arguments]), capsys.readouterr().err
        lines = [line for line in output.splitlines() if line.startswith("stage ")]
        executed = [int(line[6:].partition(":")[0]) for line in lines if "Already done" not in line]
        return SimpleNamespace(status=status, executed=executed, output=output)

    return run


@pytest.fixture
def root(run_recipe, tone_manifest, tmp_path):
    write_corpus(tmp_path / "work/corpus", tone_manifest)
    assert run_recipe(tmp_path / "work").executed == [*range(1, 11)]
    return tmp_path / "work"


def test_moving_and_touching_files_reruns_nothing(run_recipe, root):
    moved = root.rename(root.with_name("moved"))
    for index, path in enumerate(sorted(moved.rglob("*"), reverse=True)):
        os.utime(path, (index, index))
    result = run_recipe(moved)
    assert (result.status, result.executed) == (0, [])


def test_changed_content_is_not_scored_under_stale_results(run_recipe, root):
    edit_transcripts(root / "data/test_unseen/text")
    assert "data/test_unseen has changed since stage 8" in run_recipe(root, "--stage=9").output
    assert run_recipe(root).executed == [4, 8, 9]
    weights = (root / "exp/tiny/joint/model.safetensors").read_bytes()
    result = run_recipe(root, "--set=train.lr=0.5")
    assert (result.status, result.executed) == (2, [6]) and "train.lr" in result.output
    (root / "exp/tiny/joint/checkpoint.safetensors").unlink()
    assert run_recipe(root).executed == [6]
    assert (root / "exp/tiny/joint/model.safetensors").read_bytes() == weights


def test_directory_without_digests_is_finished_until_its_corpus_changes(run_recipe, root):
    workspace = Workspace(build_parser().parse_args(list_arguments(root)))
    options = {1: ["an4", str(root / "corpus"), None], 6: [workspace.config, [], None, False], 9: [None]}
    for stage in (1, 2, 3, 4, 6, 7, 8, 9, 10):
        (path,) = root.rglob(f"stage{stage}.done")
        path.write_bytes(msgspec.json.encode(options.get(stage)))
        os.utime(path, (2**32, 2**32))
    (root / "exp/tiny/joint/run.json").unlink()
    assert run_recipe(root).executed == []
    edit_transcripts(root / "corpus/an4_train.jsonl")
    result = run_recipe(root)
    assert (result.status, result.executed[-1]) == (2, 6) and "(different content)" in result.output


def test_run_with_outdated_init_is_archived_and_trained_again(run_recipe, root):
    chain = ["--workdir", str(root), "--voices_config", "tiny", "--stop_stage=6"]
    shutil.rmtree(root / "exp/tiny/joint")
    assert run_recipe(root, *chain, "--minutes=1e-9").status == 0
    assert run_recipe(root, *chain).status == 0
    steps = {path.parent.name: json.loads(path.read_text())["steps"] for path in root.glob("exp/*/joint*/model.json")}
    assert steps == {"joint1": 2, "joint": 4, "joint.outdated1": 2}


def test_edited_run_list_executes_only_new_runs(run_recipe, root):
    path = root / "runs.yaml"
    path.write_text("- {name: joint, kind: joint, config: tiny}\n")
    assert run_recipe(root, f"--runs={path}").executed == []
    path.write_text(path.read_text() + "- {name: tuned, kind: joint, config: tiny, init: joint, set: [train.steps=1]}")
    result = run_recipe(root, f"--runs={path}")
    assert result.executed == [6, 8, 9, 10] and "joint is already trained" in result.output
    assert json.loads((root / "exp/tiny/model/model.json").read_text())["steps"] == 3
    path.write_text("- {name: other, kind: joint, config: tiny, manifests: [train, test_unseen]}")
    assert "'test_unseen', which is a test set" in run_recipe(root, f"--runs={path}").output


def test_joint_run_starts_from_speaker_ensemble(run_recipe, tone_manifest, tmp_path):
    write_corpus(tmp_path / "corpus", tone_manifest)
    (tmp_path / "head.yaml").write_text("extends: tiny\ntrain: {steps: 1}\n")
    arguments = [f"--{option}_config={tmp_path / 'head.yaml'}" for option in ("speaker", "panel")]
    arguments += ["--set=model.tasks=[asr, speaker]", "--set=model.speaker.mel={window: 512, hop: 160}"]
    result = run_recipe(tmp_path, *arguments, "--stop_stage=11")
    assert (result.status, result.executed) == (0, [*range(1, 12)]), result.output
    assert json.loads((tmp_path / "exp/tiny/model/model.json").read_text())["config"]["speaker"]["panel"] == 1


@pytest.mark.slow
def test_plugin_and_extra_fields_reach_subprocesses_and_tag_only_text_is_not_synthesized(tone_manifest, tmp_path):
    write_corpus(tmp_path / "corpus", tone_manifest)
    for path in tmp_path.glob("corpus/an4_*.jsonl"):
        rows = [json.loads(line) for line in path.read_text().splitlines()]
        rows = [row | {"id": f"u{99 - index}", "gender": "fm"[index % 2]} for index, row in enumerate(rows)]
        rows[0]["text"] = "[noise]"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    command = [REPOSITORY / "egs/an4/run.sh", "--corpus=corpus", "--workdir=.", "--ngpu=0", "--limit=1"]
    command += [f"--config={REPOSITORY}/examples/plugin/gender.yaml", "--set=train.steps=2"]
    command += [f"--plugin={REPOSITORY}/examples/plugin/gender_head.py", "--vocoder_set=train.steps=1"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "gender_accuracy" in (tmp_path / "exp/gender/joint/history.jsonl").read_text()
    utterances = read_lists([tmp_path / f"exp/gender/manifests/{name}.jsonl" for name in ("train", "valid")])
    assert {u.speaker for u in utterances if u.extra["gender"] == "m"} == set("bdfhj")
    assert "TTS Distill-MOS, test_unseen" in (tmp_path / "RESULTS.md").read_text()


@pytest.mark.parametrize("directory", ["data/corpus", "data/train", "exp/tiny/model"])
def test_corpus_in_an_output_directory_is_refused(run_recipe, tone_manifest, tmp_path, directory):
    write_corpus(tmp_path / directory, tone_manifest)
    result = run_recipe(tmp_path, f"--corpus={tmp_path / directory}")
    assert result.status == 2 and "the recipe writes" in result.output


def test_user_data_directory_is_not_overwritten(run_recipe, tone_manifest, tmp_path):
    write_corpus(tmp_path / "corpus", tone_manifest)
    write_manifest(tmp_path / "data/train", read_lists([tone_manifest]))
    expected = (tmp_path / "data/train/text").read_bytes()
    assert "was not written by this recipe" in run_recipe(tmp_path).output
    assert (tmp_path / "data/train/text").read_bytes() == expected


def test_url_without_checksum_is_refused(run_recipe, tmp_path):
    result = run_recipe(tmp_path, f"--url={(tmp_path / 'corpus.tar').as_uri()}")
    assert result.status == 2 and "must be given together" in result.output


def test_sigterm_leaves_no_partial_file(run_recipe, tmp_path, monkeypatch):
    def write_until_terminated(_):
        with write_atomically(tmp_path / "output/text"):
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setitem(stages.STAGES, 1, (write_until_terminated, ()))
    with handle_signals([signal.SIGTERM], lambda *_: None), pytest.raises(SystemExit, match="143"):
        run_recipe(tmp_path)
    assert not list((tmp_path / "output").iterdir())


def test_sigterm_is_forwarded_to_training_process(tmp_path, monkeypatch):
    script = "import pathlib, sys, time; print(file=sys.stderr); time.sleep(30); pathlib.Path(sys.argv[1]).touch()"
    monkeypatch.setattr(training.log, "debug", lambda *_: signal.raise_signal(signal.SIGTERM))
    with handle_signals([signal.SIGTERM], lambda *_: None), pytest.raises(SystemExit), unwind_on_termination():
        training._run_logged_command([sys.executable, "-c", script, str(tmp_path / "finished")])
    assert not (tmp_path / "finished").exists()


def test_study_results_follow_manifest_content(tone_manifest, tmp_path, monkeypatch):
    calls = []

    def score(experiment, variant, seed):
        calls.append(experiment.directory.name)
        return {"wer": len(calls)}

    monkeypatch.setattr(runs, "score_variant", score)

    def get_wer(directory):
        experiment = runs.Experiment(Path(runs.__file__).with_name("an4.yaml"), directory, (f"data.cache={directory}",))
        with ThreadPoolExecutor(1) as pool:
            return runs.run_stage(pool, "score", experiment, [(runs.Variant("joint"), 0)])["wer"][0]

    for name in ("train", "valid", "test"):
        write_manifest(tmp_path / "first" / f"{name}.jsonl", read_lists([tone_manifest]))
    assert get_wer(tmp_path / "first") == 1
    moved = (tmp_path / "first").rename(tmp_path / "moved")
    assert get_wer(moved) == 1
    edit_transcripts(moved / "test.jsonl")
    assert get_wer(moved) == 2
    edit_transcripts(moved / "train.jsonl")
    with pytest.raises(JointError, match=r"--train \(different content\)"):
        get_wer(moved)
