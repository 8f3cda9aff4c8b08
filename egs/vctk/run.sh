#!/usr/bin/env bash
# The paper's experiment on VCTK. Try --help; docs/recipes.md explains the stages.
here=$(dirname "$0")
exec "$here/../driver.sh" vctk --workdir "$here" --config paper "$@"
