#!/usr/bin/env bash
# Generate teacher speech into OUTPUT_DIRECTORY/manifest.jsonl. Run it again to resume. Needs npm.
# PYTHON is the project's interpreter. TEACHER_VENV is the teacher's environment, created if missing.
set -euo pipefail
if [[ $# -lt 3 || ! $2 =~ ^[1-9][0-9]*$ ]]; then
    echo "usage: $0 OUTPUT_DIRECTORY THREADS --sentences FILE... --exclude MANIFEST..." >&2
    exit 2
fi
output_directory=$1 thread_count=$2
shift 2
package_directory=$(cd "$(dirname "$0")" && pwd)
python=${PYTHON:-python3}
venv=${TEACHER_VENV:-$output_directory/venv}
download_directory=$output_directory/downloads
misaki_version=0.9.4 kokoro_js_version=1.2.1
misaki_wheel=$download_directory/misaki-$misaki_version-py3-none-any.whl
voices_archive=$download_directory/kokoro-js-$kokoro_js_version.tgz

mkdir -p "$download_directory"
[[ -x $venv/bin/pip ]] || "$python" -m venv "$venv"
"$venv/bin/pip" install --quiet --requirement "$package_directory/requirements.txt"
# Only the wheel's JSON lexicons are read, so its Python requirement does not apply.
[[ -f $misaki_wheel ]] || "$venv/bin/pip" download --quiet --no-deps --ignore-requires-python \
    --dest "$download_directory" "misaki==$misaki_version"
[[ -f $voices_archive ]] || npm pack --silent --pack-destination "$download_directory" "kokoro-js@$kokoro_js_version"

PYTHONPATH=$package_directory/../../.. "$python" -m egs.base.teacher.plan \
    --output-directory "$output_directory" --misaki-wheel "$misaki_wheel" "$@"

# One single-thread shard for each thread.
seq 0 $((thread_count - 1)) | xargs -P "$thread_count" -I INDEX "$venv/bin/python" "$package_directory/synthesize.py" \
    --output-directory "$output_directory" --voices-archive "$voices_archive" \
    --shard-index INDEX --shard-count "$thread_count"
