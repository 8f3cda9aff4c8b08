"""The `.gitignore` that excludes a run's private files from git and from hub uploads."""

import logging
import os
from pathlib import Path

from joint.files import write_text
from joint.storage.model_directory import SPEAKER_TABLE_FILE
from joint.train.checkpoint import CHECKPOINT, DISCRIMINATOR_WEIGHTS, FAILED_BATCH
from joint.train.reporting.trackers import TRACKER_IDS

log = logging.getLogger(__name__)

# These hold speaker names, embeddings, audio, local paths or training state. Inference needs none of them.
_TENSOR_FILES = (SPEAKER_TABLE_FILE, CHECKPOINT, DISCRIMINATOR_WEIGHTS, FAILED_BATCH)
_EARLIER_PATTERNS = (*_TENSOR_FILES, "config.yaml", "run.json", "history.jsonl", "tensorboard/", ".lock*", ".*.partial")
# Reports and a recipe's hypotheses have utterance ids and transcripts.
PRIVATE_PATTERNS = (*_EARLIER_PATTERNS, TRACKER_IDS, ".aim/", "analysis/", "decode/")


def write_gitignore(output_directory: Path) -> None:
    """Write `PRIVATE_PATTERNS` to `.gitignore` in `output_directory`, unless the user wrote or edited that file."""
    path = output_directory / ".gitignore"
    existing_patterns = path.read_text("utf-8", "replace").splitlines() if path.is_file() else []
    if not os.path.lexists(path) or existing_patterns == [*_EARLIER_PATTERNS]:
        write_text(path, PRIVATE_PATTERNS)
    elif missing := [pattern for pattern in PRIVATE_PATTERNS if pattern not in existing_patterns]:
        log.warning("%s does not list these private files; add them before uploading: %s", path, missing)
