"""Data-parallel training in two CPU processes, compared with one."""

import json
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

# Mean voices are per process, so they are disabled here.
SETTINGS = [
    "train.steps=6",
    "train.optimizer=adam",
    "train.precision=fp32",
    "train.mean_voice_share=0",
    "train.aligner_steps=2",
]
RUN_COMMANDS = "import json, sys; from joint.cli.main import main; sys.exit(any(map(main, json.loads(sys.argv[1]))))"


@pytest.fixture(autouse=True)
def single_thread(monkeypatch):
    """On both sides: overrides thread_count add up in another order, and Adam magnifies that rounding."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


def run_two_processes(*program):
    launcher = ["torch.distributed.run", "--nproc_per_node=2", "--standalone", "--local_addr=127.0.0.1"]
    subprocess.run([sys.executable, "-m", *launcher, *program], check=True, timeout=900)


def read_trained_weights(run_directory):
    tensors = load_file(run_directory / "checkpoint.safetensors")
    trained = {key.split("/")[1] for key in tensors if key.startswith("optimizer/")}
    keys = (key for key in sorted(tensors) if key.startswith(("weights/", "remedy/")))
    return torch.cat([tensors[key].flatten() for key in keys if key.split("/")[1] in trained])


@pytest.mark.slow
def test_two_processes_resume_and_match_one_on_the_same_global_batch(cli, train_arguments, tmp_path):
    arguments = train_arguments(tmp_path / "two", *SETTINGS)
    run_two_processes("-m", "joint", *arguments, "--minutes", "1e-9")
    assert json.loads((tmp_path / "two" / "model.json").read_text())["steps"] == 1
    run_two_processes("-m", "joint", *arguments)
    for name, accumulate in (("one", 2), ("half", 1)):
        assert cli(*train_arguments(tmp_path / name, *SETTINGS, f"train.accumulate={accumulate}")).status == 0
    assert (read_trained_weights(tmp_path / "two") - read_trained_weights(tmp_path / "one")).abs().mean() < 1e-7
    assert (read_trained_weights(tmp_path / "two") - read_trained_weights(tmp_path / "half")).abs().mean() > 1e-5


@pytest.mark.parametrize(
    "strategies",
    [("pcgrad", "uncertainty"), ("sum", "mgda", "alternate", "curriculum")],
)
@pytest.mark.slow
def test_strategies_in_two_processes_match_one(cli, train_arguments, tmp_path, strategies):
    def build_arguments(strategy, name, *overrides):
        strategy_overrides = [f"train.remedy={strategy}", "train.weights.speaker_adversary=0.5", "train.asr_after=0.6"]
        return train_arguments(tmp_path / strategy / name, *SETTINGS, *strategy_overrides, *overrides)

    commands = [build_arguments(strategy, "two") for strategy in strategies]
    run_two_processes("--no-python", sys.executable, "-c", RUN_COMMANDS, json.dumps(commands))
    for strategy in strategies:
        assert cli(*build_arguments(strategy, "one", "train.accumulate=2")).status == 0
        assert (
            read_trained_weights(tmp_path / strategy / "two") - read_trained_weights(tmp_path / strategy / "one")
        ).abs().mean() < 1e-7


@pytest.mark.slow
def test_two_processes_train_with_a_frozen_module(train_arguments, tiny_model, tmp_path):
    run_two_processes("-m", "joint", *train_arguments(tmp_path, "train.freeze=[text]"), "--init", tiny_model)
    before, after = (load_file(directory / "model.safetensors") for directory in (tiny_model, tmp_path))
    changed = {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])}
    assert any(name.startswith("text.") for name in before)
    assert "decoder" in changed and "text" not in changed
