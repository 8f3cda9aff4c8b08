"""Stage 9: RESULTS.md."""

import logging
from collections.abc import Iterator

from tabulate import tabulate

from egs.driver.scoring import score_model
from egs.driver.workspace import Workspace
from joint.evaluate import audio_quality
from joint.files import write_text

log = logging.getLogger(__name__)

# Gonzales et al. (2024), on the whole of VCTK: the joint model, and its single-task baselines.
_PAPER_RESULTS = {
    "WER (%) greedy, test_seen": ("18.18", "15.56"),
    "CER (%) greedy, test_seen": ("7.95", "5.60"),
    "WER (%) 4gram, test_seen": ("14.07", "12.34"),
    "CER (%) 4gram, test_seen": ("6.94", "4.91"),
    "Speaker accuracy (%), test_seen": ("97.64", "98.39"),
    "TTS MCD (pymcd DTW), test_seen": ("4.31", "4.23"),
    "TTS MCD (pymcd DTW), test_unseen": ("5.01", "4.90"),
    "TTS NISQA, test_seen": ("2.98", "3.00"),
    "TTS NISQA, test_unseen": ("2.98", "2.86"),
    "TTS Distill-MOS, test_seen": ("NISQA 2.98, SSL-MOS 3.28", "NISQA 3.00, SSL-MOS 3.43"),
    "TTS Distill-MOS, test_unseen": ("NISQA 2.98, SSL-MOS 3.40", "NISQA 2.86, SSL-MOS 3.23"),
    "Conversion MCD (pymcd DTW), test_seen": ("5.22", ""),
    "Conversion NISQA, test_seen": ("2.98", ""),
    "Conversion Distill-MOS, test_seen": ("NISQA 2.98, SSL-MOS 2.73", ""),
    "Parameters (M)": ("135", "102 + 118"),
    "Memory (MB)": ("603", "840 in all"),
}
_METRIC_NOTES = """
Brackets hold 95% bootstrap intervals over utterances. "With new text" keeps the utterances whose
transcript is not in training. Each model's `decode/*.errors` files align its words with the
references. MCD is taken against the vocoded recording. Parameters exclude the vocoder. Memory is the
resident memory that loading the model and the vocoder and using them once add to a process on a CPU.
"""
_PAPER_NOTES = """\
The paper's columns are from Gonzales et al. (2024), who trained on all of VCTK for up to 450 epochs
with a random split of their own. If the table of sets below shows less than that, the corpus differs
and the figures are not comparable. Distill-MOS is never comparable with NISQA or SSL-MOS, and the paper
measures memory differently.
"""


def write_results(workspace: Workspace) -> None:
    """Score the models, and write RESULTS.md."""
    lines = list(_generate_report(workspace))
    for directory in (workspace.exp, workspace.root):
        write_text(directory / "RESULTS.md", lines)
    log.info("%s", "\n".join(lines))


def _generate_report(workspace: Workspace) -> Iterator[str]:
    scores = {directory.name: dict(score_model(workspace, directory)) for directory in workspace.scored_models}
    with_paper = workspace.options.recipe == "vctk"
    yield f"# Results of {workspace.options.recipe} with {workspace.exp.name}\n"
    rows = []
    for metric in dict.fromkeys(metric for model_scores in scores.values() for metric in model_scores):
        values = [model_scores.get(metric, "") for model_scores in scores.values()]
        cells = [f"{value:.2f}" if isinstance(value, float) else str(value) for value in values]
        rows.append([metric, *cells, *(_PAPER_RESULTS.get(metric, ("", "")) if with_paper else ())])
    headers = ["", *scores, *(["paper: joint", "paper: single-task"] if with_paper else [])]
    yield tabulate(rows, headers, "github", disable_numparse=True)
    yield _METRIC_NOTES
    if workspace.has_tts and not (audio_quality.has_mcd() and workspace.mos_predictor):
        install = audio_quality.INSTALL_QUALITY_METRICS
        yield f"MCD or Distill-MOS is missing. To get both: `{install}`, delete `log/stage9.done` and run again.\n"
    if workspace.options.limit:
        yield f"Synthesis is scored on at most {workspace.options.limit} utterances of each set.\n"
    if with_paper:
        yield _PAPER_NOTES
    set_rows = [
        (name, len(utterances), len({u.speaker for u in utterances}), sum(u.duration for u in utterances) / 3600)
        for name, utterances in workspace.sets.items()
    ]
    yield tabulate(set_rows, ["Set", "Utterances", "Speakers", "Hours"], "github", floatfmt=".2f")
