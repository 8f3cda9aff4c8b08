"""Each multitask strategy on hand-computed gradients, and in training runs."""

import math

import pytest
import torch
import torch.nn.functional as F
from accelerate import Accelerator
from msgspec.structs import replace
from safetensors.torch import load_file
from torch import nn

from joint import JointError
from joint.config import load_config
from joint.config.joint_training import JointTrainConfig
from joint.data.lists import read_lists
from joint.models.head import ForwardOutput
from joint.registry import STRATEGIES
from joint.train.joint.heads.speaker import SpeakerAdversary
from joint.train.joint.task import JointTask
from joint.train.multitask.gradients import GradientAccumulator, PerTaskGradientAccumulator
from joint.train.multitask.strategies import GradientAggregator, MultitaskLoss, build_strategy
from joint.train.multitask.tasks import get_task_losses

WEIGHTS = {"ctc": 2, "mel": 3, "align": 5}
BUILT_IN_STRATEGIES = [name for name, entry in STRATEGIES.items() if entry.factory.__module__.startswith("joint.")]


class LinearObjective(nn.Module):
    """A batch gives each loss's gradient in `shared`. Each loss also has a head, with a gradient of 1."""

    def __init__(self, weights):
        super().__init__()
        self.weights, self.shared = weights, nn.Parameter(torch.zeros(2))
        self.heads = nn.ParameterDict({name: torch.zeros(()) for name in ("ctc", "mel", "match", "align")})

    def forward(self, batch, step):
        return {
            name: self.weights[name] * (self.shared @ torch.tensor(slope).float() + self.heads[name])
            for name, slope in batch.items()
        }


def compute_gradients(model, batches, step):
    is_per_task = isinstance(model.strategy, GradientAggregator)
    accumulator_class = PerTaskGradientAccumulator if is_per_task else GradientAccumulator
    return accumulator_class(model, Accelerator(cpu=True), bf16=False).compute(batches, step)


def compute_update(strategy, *batches, step=0, **settings):
    """Return the gradient of the shared parameters, and of each head that has one."""
    config = JointTrainConfig(steps=100, accumulate=len(batches), strategy=strategy, **settings)
    model = MultitaskLoss(LinearObjective(config.weights), build_strategy(config, 100))
    compute_gradients(model, batches, step)
    heads = {name: head.grad.item() for name, head in model.objective.heads.items() if head.grad is not None}
    return pytest.approx(model.objective.shared.grad.tolist(), abs=1e-5), heads


def test_weights_scales_losses_and_sum_unscales_task_losses():
    batch = {"ctc": (1, 0), "mel": (-1, 1), "align": (0, 0)}
    assert compute_update("weights", batch, weights=WEIGHTS) == ([-1, 3], {"ctc": 2, "mel": 3, "align": 5})
    assert compute_update("sum", batch, weights=WEIGHTS) == ([0, 1], {"ctc": 1, "mel": 1, "align": 5})


def test_paper_preset_has_unit_weights():
    config = load_config("paper").train
    assert config.strategy == "weights" and config.adversarial_after is None
    weights = {name: config.weights[name] for names in get_task_losses(config).values() for name in names}
    del weights["adversarial"]  # unused without `adversarial_after`
    enabled = {name: weight for name, weight in weights.items() if weight}
    assert enabled == dict.fromkeys(["ctc", "attention", "speaker", "mel", "match"], 1)


def test_uncertainty_learns_each_tasks_loss_as_its_variance():
    """L / v + log v is least at v = L. Then every task's scaled loss is 1."""
    strategy = build_strategy(JointTrainConfig(steps=1, strategy="uncertainty"), 1)
    losses = {name: torch.tensor(x) for name, x in {"ctc": 3.0, "distil": 1.0, "mel": 0.5, "align": -7.0}.items()}
    optimizer = torch.optim.SGD(strategy.parameters(), 0.3)
    for step in range(60):
        optimizer.zero_grad()
        sum(strategy(losses, step).values()).backward()
        optimizer.step()
    assert {name: loss.item() for name, loss in strategy(losses, 0).items()} == pytest.approx(
        {"ctc": 0.75, "distil": 0.25, "mel": 1, "align": -7}
        | {"asr_log_variance": math.log(4), "tts_log_variance": math.log(0.5)},
        abs=1e-4,
    )


def test_pcgrad_projects_conflicting_gradients_in_shared_parameters_only():
    """(1, 0) becomes (0.5, 0.5), and (-1, 1) becomes (0, 1). A loss of no task is added as it is."""
    assert compute_update("pcgrad", {"ctc": (1, 0), "mel": (-1, 1)}) == ([0.5, 1.5], {"ctc": 1, "mel": 1})
    assert compute_update("pcgrad", {"ctc": (1, 0), "mel": (-1, 1), "align": (-4, 0)})[0] == [-3.5, 1.5]
    assert compute_update("pcgrad", {"ctc": (1, 0), "mel": (1, 1)})[0] == [2, 1]


def test_aggregation_follows_accumulation():
    """The means are the gradients of the test above, yet neither batch has a conflict."""
    batches = {"ctc": (2, 0), "mel": (0, 2)}, {"ctc": (0, 0), "mel": (-2, 0)}
    assert compute_update("pcgrad", *batches) == ([0.5, 1.5], {"ctc": 1, "mel": 1})


def test_mgda_takes_the_minimum_norm_point_of_unit_gradients():
    """Between (1, 0) and (0, 1) that is (0.5, 0.5), and the lengths add up to 7."""
    assert compute_update("mgda", {"ctc": (3, 0), "mel": (0, 4)}) == ([3.5, 3.5], {"ctc": 1, "mel": 1})
    assert compute_update("mgda", {"ctc": (3, 0), "mel": (0, 4), "match": (0, 0)})[0] == [3.5, 3.5]
    assert compute_update("mgda", {"ctc": (3, 0), "mel": (-1, 0)})[0] == [0, 0]
    assert compute_update("mgda", {"ctc": (3, 0), "mel": (1, 0)})[0] == [4, 0]


def test_alternate_selects_one_task_per_step():
    batch = {"ctc": (1, 0), "mel": (0, 1), "match": (2, 2), "align": (0, 0)}
    for step, name in enumerate(["ctc", "mel", "match", "ctc"]):
        assert compute_update("alternate", batch, step=step) == ([*batch[name]], {name: 1, "align": 1})


def test_alternate_skips_generator_losses_but_not_discriminator_loss():
    losses = dict.fromkeys(["ctc", "mel", "adversarial", "feature_match", "discriminator"], torch.ones(()))
    strategy = build_strategy(JointTrainConfig(steps=2, strategy="alternate"), 2)
    assert strategy(losses, 0).keys() == {"ctc", "discriminator"}
    assert strategy(losses, 1).keys() == losses.keys() - {"ctc"}


def test_curriculum_delays_asr():
    batch = {"ctc": (1, 0), "mel": (0, 1)}
    assert compute_update("curriculum", batch, step=39, asr_after=0.4) == ([0, 1], {"mel": 1})
    assert compute_update("curriculum", batch, step=40, asr_after=0.4) == ([1, 1], {"ctc": 1, "mel": 1})


@pytest.mark.parametrize("strategy", BUILT_IN_STRATEGIES)
def test_single_task_gradient_is_unchanged(strategy):
    assert compute_update(strategy, {"ctc": (1, 2)}) == ([1, 2], {"ctc": 1})
    assert compute_update(strategy, {"align": (1, 2)}) == ([1, 2], {"align": 1})


def test_adversary_reverses_the_embedding_gradient():
    """With logits equal to z = (0, 0) and speaker 0, the loss is log 2 and its gradient (-0.5, 0.5)."""
    adversary = SpeakerAdversary(None)
    layer = adversary.classifier = nn.Linear(2, 2)
    layer.load_state_dict({"weight": torch.eye(2), "bias": torch.zeros(2)})
    z = F.pad(torch.zeros(1, 1, 2), (0, 0, 0, 1), value=9).requires_grad_()
    batch = {"waveform": torch.zeros(1, 640), "sample_lengths": torch.tensor([320]), "speakers": torch.tensor([0])}
    loss = adversary(ForwardOutput(None, None, batch, None, tensors={"z_speech": z}))["speaker_adversary"]
    loss.backward()
    assert loss.item() == pytest.approx(math.log(2))
    assert layer.bias.grad.tolist() == [-0.5, 0.5] and z.grad.tolist() == [[[0.5, -0.5], [0, 0]]]


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["uncertainty", "pcgrad", "mgda", "alternate", "curriculum"])
def test_resume_is_exact_with_bf16_accumulation_and_adversary(cli, train_arguments, tmp_path, strategy):
    settings = [f"train.remedy={strategy}", "train.weights.speaker_adversary=1", "train.aligner_steps=0"]
    settings += ["train.precision=bf16", "train.accumulate=2", "train.steps=3", "train.average=0"]
    assert cli(*train_arguments(tmp_path / "resumed", *settings), "--minutes", "1e-9").status == 0
    first = load_file(tmp_path / "resumed" / "checkpoint.safetensors")
    for name in ("resumed", "uninterrupted"):
        assert cli(*train_arguments(tmp_path / name, *settings)).status == 0
    resumed, uninterrupted = (
        load_file(tmp_path / name / "checkpoint.safetensors") for name in ("resumed", "uninterrupted")
    )
    torch.testing.assert_close(resumed, uninterrupted, atol=0, rtol=0)
    learned = ["weights/heads.speaker_adversary.classifier.0.weight", "weights/network.speech_input.weight"]
    for name in learned + ["remedy/log_variances.asr"] * (strategy == "uncertainty"):
        assert not torch.equal(first[name], uninterrupted[name])


def test_aggregation_propagates_nan_gradients():
    for strategy in ("pcgrad", "mgda"):
        assert math.isnan(compute_update(strategy, {"ctc": (math.nan, 0), "mel": (1, 1)})[0].expected[0])


def test_unknown_or_inapplicable_strategy_is_refused(cli, train_arguments, tmp_path):
    result = cli(*train_arguments(tmp_path, "train.remedy=upgrad"))
    assert result.status == 2 and "unknown strategy 'upgrad'" in result.err and "pcgrad" in result.err
    with pytest.raises(JointError, match="`train.remedy`='pcgrad' is never read"):
        load_config("source_filter", ["train.remedy=pcgrad"])


@pytest.mark.parametrize("strategy", BUILT_IN_STRATEGIES)
def test_any_zero_weight_gives_finite_losses_and_gradients(strategy, tone_manifest, tmp_path):
    """Step 0 trains the aligner alone, and step 1 adds every other loss."""
    overrides = [f"data.cache={tmp_path}", "data.batch_seconds=1", f"train.remedy={strategy}"]
    overrides += ["train.adversarial_after=0", "train.aligner_steps=1"]
    config, utterances = load_config("tiny", overrides), read_lists([tone_manifest])[:2]
    task = JointTask(config, utterances, utterances, None, torch.device("cpu"))
    zeroed_losses = [("adversarial",), ("adversarial", "mel"), ("ctc", "speaker", "match"), ("align",)]
    for names, step in zip(zeroed_losses, (1, 1, 1, 0), strict=True):
        weights = config.train.weights | dict.fromkeys(names, 0.0)
        task.objective.config = train_config = replace(config.train, weights=weights)
        model = MultitaskLoss(task.objective, build_strategy(train_config, 2))
        model.zero_grad()
        losses = compute_gradients(model, [task.batches[0]], step)
        assert losses and losses.keys().isdisjoint(names) and math.isfinite(sum(losses.values()))
        assert all(parameter.grad.isfinite().all() for parameter in model.parameters() if parameter.grad is not None)


def test_run_whose_losses_all_have_weight_zero_is_refused(cli, train_arguments, tmp_path):
    result = cli(*train_arguments(tmp_path, "model.tasks=[asr]", "train.weights.ctc=0"))
    assert result.status == 2 and "no loss has a gradient at step 1" in result.err
