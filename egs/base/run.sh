#!/usr/bin/env bash
# The recipe of the shipped weights. It downloads the public corpora, unless --corpus names a copy or manifests.
here=$(dirname "$0")
exec "$here/../driver.sh" base --workdir "$here" --runs "$here/runs.yaml" --stop_stage 12 "$@"
