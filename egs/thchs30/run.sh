#!/usr/bin/env bash
# A Mandarin attention recogniser on THCHS-30.
here=$(dirname "$0")
exec "$here/../driver.sh" thchs30 --workdir "$here" --config "$here/thchs30.yaml" "$@"
