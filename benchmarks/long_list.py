"""Startup time and memory of training on a manifest of 300,000 utterances."""

import argparse
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import psutil

from joint.data.lists import read_lists, write_manifest

UTTERANCE_COUNT = 300_000
REPORTED_STEPS = (1, 50, 100, 150, 200)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", help="repeated to that length")
    source = parser.parse_args().manifest
    with tempfile.TemporaryDirectory() as directory:
        manifest, history = Path(directory, "long.jsonl"), Path(directory, "out", "history.jsonl")
        rows = zip(range(UTTERANCE_COUNT), cycle(read_lists([source])))
        # A distinct `start` gives each copy a separate cache entry, like a new recording.
        write_manifest(manifest, [replace(utterance, id=str(index), start=index * 1e-9) for index, utterance in rows])
        command = [sys.executable, "-m", "joint", "train", "--config=tiny", f"--train={manifest}", f"--valid={source}"]
        command += [f"--out={history.parent}", f"--set=data.cache={directory}"]
        start, process = time.monotonic(), psutil.Popen(command, stderr=subprocess.DEVNULL)
        try:
            for step in REPORTED_STEPS:
                while not history.exists() or history.read_text().count("\n") < step:
                    if process.poll() is not None:
                        sys.exit("training failed")
                    time.sleep(0.2)
                seconds, megabytes = time.monotonic() - start, process.memory_info().rss / 1e6
                print(f"step {step}: {seconds:.0f} s, {megabytes:.0f} MB")
        finally:
            process.kill()
            process.wait()


if __name__ == "__main__":
    main()
