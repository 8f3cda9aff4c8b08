#!/usr/bin/env bash
# Every task from scratch on AN4. --corpus holds an4_train.jsonl and an4_test.jsonl.
here=$(dirname "$0")
exec "$here/../driver.sh" an4 --workdir "$here" --corpus "$here/../../../shared/speech" \
    --config "$here/an4.yaml" "$@"
