#!/usr/bin/env bash
# A Mandarin attention recogniser on AISHELL-1.
here=$(dirname "$0")
exec "$here/../driver.sh" aishell --workdir "$here" --config "$here/aishell.yaml" "$@"
