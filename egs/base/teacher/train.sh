#!/usr/bin/env bash
# Train the voices and both vocoders of MODEL on the teacher speech that run.sh wrote to WORKDIR, into WORKDIR/voices.
# Run it again to resume. The other options are those of manifests.py. PYTHON is the project's interpreter.
set -euo pipefail
if [[ $# -lt 2 || ! -d $2 ]]; then
    echo "usage: $0 WORKDIR MODEL_DIRECTORY --recordings MANIFEST... --clean MANIFEST" >&2
    exit 2
fi
workdir=$1 model=$2
shift 2
package_directory=$(cd "$(dirname "$0")" && pwd)
python=${PYTHON:-python3}

# Usage: train_run NAME MANIFEST_PREFIX INIT [OPTION]...
train_run() {
    "$python" -m joint train --config "$package_directory/$1.yaml" --init "$3" --out "$workdir/$1" \
        --train "$workdir/$2_train.jsonl" --valid "$workdir/$2_valid.jsonl" "${@:4}"
}

PYTHONPATH=$package_directory/../../.. "$python" -m egs.base.teacher.manifests \
    --teacher "$workdir/manifest.jsonl" --output-directory "$workdir" "$@"
train_run voices voices "$model" --set model.speaker.voice_head=false --set model.decoder.punctuation=true
init=$model/vocoders/source-filter
for name in source-filter melgan; do
    train_run "$name" vocoder "$init" --set "data.mels_from=$workdir/voices"
    init=$workdir/$name
    mkdir -p "$workdir/voices/vocoders/$name"
    cp "$init"/vocoder.{safetensors,json} "$workdir/voices/vocoders/$name"
done
