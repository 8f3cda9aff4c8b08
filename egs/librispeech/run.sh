#!/usr/bin/env bash
# The base model on LibriSpeech: train-clean-100, or every training subset in --corpus.
here=$(dirname "$0")
exec "$here/../driver.sh" librispeech --workdir "$here" --config base --speaker_config base_speaker "$@"
