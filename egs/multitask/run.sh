#!/usr/bin/env bash
# The study of docs/multitask.md. --corpus holds the manifests that the model card names, and an4_test.jsonl.
here=$(dirname "$0")
root=$(cd "$here/../.." && pwd)
python=python3
[ -x "$root/.venv/bin/python" ] && python=$root/.venv/bin/python
PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH} exec "${PYTHON:-$python}" -m egs.multitask \
    --workdir "$here" --corpus "$root/../shared/speech" "$@"
