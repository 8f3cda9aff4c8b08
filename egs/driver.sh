#!/usr/bin/env bash
# Runs the shared driver with $PYTHON, else with the checkout's .venv, else with the python3 on the PATH.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
python=python3
[ -x "$root/.venv/bin/python" ] && python=$root/.venv/bin/python
PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH} exec "${PYTHON:-$python}" -m egs.driver "$@"
