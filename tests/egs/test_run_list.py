"""The list of training runs: `--runs`, and the options that edit it."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from egs.driver.workspace import Workspace, build_parser
from joint import JointError

BASE_RUNS = f"--runs={Path(__file__).resolve().parents[2] / 'egs/base/runs.yaml'}"


def create_workspace(*arguments):
    return Workspace(build_parser().parse_args(["base", "--workdir=work", *arguments]))


def describe_runs(*arguments):
    """Return each run as `name<init`, in the order of execution."""
    return " ".join(f"{run.name}<{run.init}" if run.init else run.name for run in create_workspace(*arguments).runs)


def test_base_list_equals_its_option_form():
    def list_paths(*names):
        return [str(Path(BASE_RUNS.removeprefix("--runs=")).with_name(f"{name}.yaml")) for name in names]

    arguments = ["--config", *list_paths("base"), "--vocoder_config", *list_paths("vocoder")]
    arguments += ["--voices_config", *list_paths("voices", "voices_sharp")]
    arguments += ["--sharpen_config", *list_paths("vocoder_sharp", "melgan")]
    arguments += ["--speaker_config", *list_paths("speaker", "speaker_all")]
    arguments += ["--adapter_config", "whisper_base", "whisper_small"]
    declared, from_options = create_workspace(BASE_RUNS), create_workspace(*arguments)
    runs = {run.name: run for run in declared.runs}
    assert runs.pop("speakers").members == (runs.pop("speaker3").name,) and runs["joint1"].init == "speakers"
    runs["joint1"] = replace(runs["joint1"], init="speaker2")  # no option replaces a speaker head
    assert [*runs.values()] == from_options.runs and len(runs) == 11
    assert declared.exp == from_options.exp and declared.exp.name == "base"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--config tiny", "vocoder joint fast<model"),
        ("--config transformer --sharpen_config melgan --speaker_config base_speaker", "joint fast<model"),
        ("--config base --panel_config base_speaker", "vocoder joint fast<model"),
        (
            "--config base --speaker_config base_speaker --baselines --front_end_config front_end prune",
            "vocoder speaker1 joint<speaker1 asr_only<speaker1 tts_only<speaker1 fast1<model fast<fast1",
        ),
        (
            "RUNS --config tiny --sharpen_config melgan --adapter_config",
            "vocoder joint1 joint2<joint1 joint<joint2 vocoder2<vocoder fast<model",
        ),
        (
            "RUNS --voices_config --panel_config --sharpen_config --adapter_config",
            "vocoder speaker1 speaker2<speaker1 speaker3<speaker2 joint<speaker3 fast<model",
        ),
        (
            "--config base --speaker_config base_speaker --panel_config base_speaker base_speaker --voices_config base",
            "vocoder speaker1 panel1 panel2 speakers<speaker1 joint1<speakers joint<joint1 fast<model",
        ),
    ],
)
def test_options_determine_run_names_and_init(arguments, expected):
    assert describe_runs(*(BASE_RUNS if word == "RUNS" else word for word in arguments.split())) == expected


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("{name: b, kind: joint, config: tiny, init: c}", "'c' is not the name of an earlier run"),
        ("{name: b, kind: joint, config: tiny, init: model}", "'model' is not the name of an earlier run"),
        ("{name: a, kind: joint, config: tiny}", "the name is already used"),
        ("{name: model, kind: joint, config: tiny}", "the name is already used"),
        ("{name: ../b, kind: joint, config: tiny}", r"matching regex .*\[1\].name"),
        ("{name: b, kind: joint}", "requires `config`"),
        ("{name: b, kind: ensemble}", "requires `init` and `members`"),
        ("{name: b, kind: speaker_replacement, init: a, members: [a, a]}", "takes one of `members`"),
        ("{name: b, kind: joint, config: tiny, inti: a}", "unknown field `inti`"),
        ("{name: b", "--runs .*runs.yaml"),
    ],
)
def test_invalid_run_list_is_rejected(tmp_path, entry, message):
    (tmp_path / "runs.yaml").write_text(f"- {{name: a, kind: joint, config: tiny}}\n- {entry}\n")
    with pytest.raises(JointError, match=message):
        create_workspace(f"--runs={tmp_path / 'runs.yaml'}")


@pytest.mark.parametrize("minutes", ["0", "-1"])
def test_non_positive_time_limit_is_rejected(minutes, capsys):
    with pytest.raises(SystemExit):
        create_workspace("--config=tiny", f"--minutes={minutes}")
    assert "must be above 0" in capsys.readouterr().err
