"""The compared variants, and model selection on the validation set."""

from collections.abc import Iterable
from concurrent.futures import Executor
from itertools import product
from typing import NamedTuple

import pandas as pd

from egs.driver.runs import BASELINES
from egs.multitask.runs import METRICS, Experiment, Variant, run_stage
from joint.registry import STRATEGIES

SEEDS = (0, 1, 2)
BASELINE_METRICS = {"asr_only": ["wer"], "tts_only": ["eer", "mel"]}
_FINALIST_COUNT = 2
_BUILT_IN_STRATEGIES = ("weights", "sum", "uncertainty", "pcgrad", "mgda", "alternate", "curriculum")

_BASELINES = [Variant(name, (), (f"model.tasks={tasks}", "train.remedy=weights")) for name, tasks in BASELINES.items()]
_AN4_BASELINES = [
    Variant(v.method, (("lr", lr),), (*v.overrides, f"train.lr={lr}")) for v in _BASELINES for lr in (0.002, 0.004)
]
_AN4_WEIGHTS = [
    Variant(
        "weights",
        (("ctc", ctc), ("speaker", speaker), ("mel", mel)),
        (f"train.weights={{ctc: {ctc}, speaker: {speaker}, mel: {mel}}}",),
    )
    for ctc, speaker, mel in ((2, 0.2, 1), (8, 1, 4), (2, 1, 4), (4, 4, 4))
]
_BASE_WEIGHTS = [
    Variant(
        "weights",
        (("mel", mel), ("match", match), ("speech_share", probability)),
        (f"train.weights={{mel: {mel}, match: {match}}}", f"train.speech_share={probability}"),
    )
    for mel, match, probability in ((2, 1, 0.4), (2, 1, 0.2), (6, 1, 0.4), (6, 1, 0.2))
]
_NO_MATCHING = Variant("no matching", (), ("train.weights={match: 0, decorrelate: 0}",))
_ABLATIONS = [_NO_MATCHING, Variant("adversary", (), ("train.weights.speaker_adversary=1",))]

_SPEAKER_MEL = "model.speaker.mel={window: 400, hop: 160}"
_REMEDIES = {
    "modality film": "model.modality_film=true",
    "stopped gradient": "train.losses.match.stop_gradient=speech",
    "text ctc": "train.weights.text_ctc=0.5",
    "speaker mel": _SPEAKER_MEL,
}
# A baseline may use a remedy too, where that applies to its task.
_MEL_BASELINES = [
    Variant(v.method, (*v.settings, ("speaker_mel", 1)), (*v.overrides, _SPEAKER_MEL))
    for v in _AN4_BASELINES
    if v.method == "tts_only"
]
_ARCHITECTURES = [
    Variant("joint"),
    *(Variant(name, (), (override,)) for name, override in _REMEDIES.items()),
    Variant("all remedies", (), (*_REMEDIES.values(),)),
]


class StudyResult(NamedTuple):
    """`valid` and `test` have one row per run. `baselines` maps each metric to its baseline's name."""

    valid: pd.DataFrame
    test: pd.DataFrame
    baselines: dict[str, str]
    selected: str


def run_an4_study(pool: Executor, experiment: Experiment) -> StudyResult:
    """Train one seed of every variant and three of the finalists and best baselines, then test those and ablations."""
    candidates = (*_AN4_BASELINES, *_AN4_WEIGHTS, *_list_strategy_variants(_BUILT_IN_STRATEGIES[1:]))
    return _run_with_finalists(pool, experiment, candidates, product([_AN4_WEIGHTS[0], *_ABLATIONS], SEEDS[:1]))


def run_architecture_study(pool: Executor, experiment: Experiment) -> StudyResult:
    """As `run_an4_study`, for changes of the model and its losses. The ablation of matching has three seeds."""
    candidates = (*_AN4_BASELINES, *_MEL_BASELINES, *_ARCHITECTURES)
    return _run_with_finalists(pool, experiment, candidates, product([_ARCHITECTURES[0], _NO_MATCHING], SEEDS))


def _run_with_finalists(
    pool: Executor, experiment: Experiment, candidates: Iterable[Variant], ablations: Iterable[tuple[Variant, int]]
) -> StudyResult:
    variants = {v.name: v for v in candidates}
    screening = run_stage(pool, "fit", experiment, product(variants.values(), SEEDS[:1]))
    baselines = select_baselines(screening)
    finalists = rank_joint_models(screening, baselines).drop_duplicates("method").index[:_FINALIST_COUNT]
    runs = [*product([variants[name] for name in dict.fromkeys([*baselines.values(), *finalists])], SEEDS)]
    selected = rank_joint_models(run_stage(pool, "fit", experiment, runs), baselines).index[0]
    runs = [*dict.fromkeys([*runs, *ablations])]
    return StudyResult(*_evaluate_runs(pool, experiment, screening, runs), baselines, selected)


def run_base_study(pool: Executor, experiment: Experiment) -> StudyResult:
    """Train one seed of `sum`, plugin strategies and constant weights; test three of the best and the baselines."""
    baselines = {metric: name for name, metrics in BASELINE_METRICS.items() for metric in metrics}
    variants = {v.name: v for v in (*_BASELINES, *_BASE_WEIGHTS, *_list_strategy_variants(["sum"]))}
    screening = run_stage(pool, "fit", experiment, product(variants.values(), SEEDS[:1]))
    selected = rank_joint_models(screening, baselines).index[0]
    runs = [*product([*_BASELINES, variants[selected]], SEEDS)]
    return StudyResult(*_evaluate_runs(pool, experiment, screening, runs), baselines, selected)


def select_baselines(runs: pd.DataFrame) -> dict[str, str]:
    """Map each metric to the baseline variant in `runs` whose worst metric is closest to the best of any variant."""
    baselines: dict[str, str] = {}
    for method, metrics in BASELINE_METRICS.items():
        means = runs[runs["method"] == method].groupby("name")[metrics].mean()
        baselines |= dict.fromkeys(metrics, str((means / means.min()).max(axis=1).idxmin()))
    return baselines


def compute_relative_gaps(runs: pd.DataFrame, baselines: dict[str, str]) -> pd.DataFrame:
    """Return each metric of `runs` in percent above the mean of its baseline in `baselines`."""
    means = pd.Series({metric: runs.loc[runs["name"] == name, metric].mean() for metric, name in baselines.items()})
    return 100 * (runs[[*METRICS]] / means - 1)[[*METRICS]]


def compute_paired_differences(runs: pd.DataFrame, baselines: dict[str, str]) -> pd.DataFrame:
    """Return each metric of the joint models in `runs` minus that of its baseline with the same seed."""
    by_name = runs.set_index(["name", "seed"])
    reference = pd.DataFrame({metric: by_name.loc[name, metric] for metric, name in baselines.items()})
    joint_runs = by_name[~by_name["method"].isin(BASELINE_METRICS)]
    return joint_runs[[*METRICS]].sub(reference, level="seed")[[*METRICS]]


def rank_joint_models(runs: pd.DataFrame, baselines: dict[str, str]) -> pd.DataFrame:
    """Sort the joint variants of `runs` by their worst gap to `baselines`, then by their mean gap."""
    means = compute_relative_gaps(runs, baselines).groupby([runs["name"], runs["method"]]).mean()
    ranks = pd.DataFrame({"worst": means.max(axis=1), "mean": means.mean(axis=1)}).reset_index("method")
    return ranks[~ranks["method"].isin(BASELINE_METRICS)].sort_values(["worst", "mean"])


def _list_strategy_variants(names: Iterable[str]) -> list[Variant]:
    """Return a variant for each built-in strategy in `names`, and for every plugin strategy."""
    plugin_names = sorted(STRATEGIES.keys() - _BUILT_IN_STRATEGIES)
    return [Variant(name, (), (f"train.remedy={name}",)) for name in (*names, *plugin_names)]


def _evaluate_runs(
    pool: Executor, experiment: Experiment, screening: pd.DataFrame, runs: list[tuple[Variant, int]]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the validation rows of `screening` and `runs`, and the test rows of `runs`."""
    valid = pd.concat([screening, run_stage(pool, "fit", experiment, runs)])
    return valid.drop_duplicates(["name", "seed"], ignore_index=True), run_stage(pool, "score", experiment, runs)
