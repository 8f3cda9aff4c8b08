"""Throughput of `joint serve` with 16 clients, against one client that sends the same requests.

Usage: python benchmarks/load.py MANIFEST [--requests 128] [--tasks asr tts vc speaker] [OPTIONS OF joint serve].
Each client sends requests sequentially. They cycle through the tasks, and an invalid one follows every tenth.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import httpx2
import psutil

from joint.data.lists import read_lists
from joint.data.utterance import Utterance

CLIENT_COUNT = 16
TASKS = ("asr", "tts", "vc", "speaker")
VOICE = "bdl"
Request = tuple[str, dict[str, Any]]


class Measurement(NamedTuple):
    """The `responses` to a list of requests, the time that they took, and the server's CPU time."""

    responses: list[httpx2.Response]
    wall_seconds: float
    cpu_seconds: float


def _build_valid_request(task: str, utterance: Utterance) -> Request:
    files = {"file": Path(utterance.wav).read_bytes()}
    requests: dict[str, Request] = {
        "asr": ("audio/transcriptions", {"files": files}),
        "tts": ("audio/speech", {"json": {"input": utterance.text, "voice": VOICE}}),
        "vc": ("audio/conversions", {"files": files, "data": {"voice": VOICE}}),
        "speaker": ("embeddings/speaker", {"files": files}),
    }
    return requests[task]


def _build_invalid_request(index: int, utterance: Utterance) -> Request:
    audio = Path(utterance.wav).read_bytes()
    requests: list[Request] = [
        ("audio/transcriptions", {"files": {"file": b""}}),
        ("audio/transcriptions", {"files": {"file": audio[:30]}}),
        ("audio/transcriptions", {"content": audio, "headers": {"content-type": "multipart/form-data"}}),
        ("audio/speech", {"json": {"input": "..."}}),
        ("audio/speech", {"json": {"input": "word " * 30_000}}),
        ("audio/speech", {"content": "{", "headers": {"content-type": "application/json"}}),
        ("audio/conversions", {"files": {"file": audio}, "data": {"voice": "nobody"}}),
        ("embeddings/speaker", {"files": {"file": b"not audio" * 100_000}}),
    ]
    return requests[index % len(requests)]


def _send_requests(url: str, server: Any, requests: Sequence[Request], client_count: int) -> Measurement:
    with httpx2.Client(base_url=f"{url}/v1", timeout=None) as http, ThreadPoolExecutor(client_count) as pool:
        start, cpu_seconds = time.monotonic(), sum(server.cpu_times()[:2])
        responses = list(pool.map(lambda request: http.post(request[0], **request[1]), requests))
        return Measurement(responses, time.monotonic() - start, sum(server.cpu_times()[:2]) - cpu_seconds)


def _compare_client_counts(url: str, server: Any, jobs: Sequence[tuple[str, Utterance]]) -> None:
    requests, audio_seconds = [], sum(utterance.duration for _, utterance in jobs)
    for number, (task, utterance) in enumerate(jobs, 1):
        requests.append(_build_valid_request(task, utterance))
        if number % 10 == 0:
            requests.append(_build_invalid_request(number // 10, utterance))
    _send_requests(url, server, requests[: len(TASKS)], 1)  # loads the remaining graphs
    results = []
    for client_count in (1, CLIENT_COUNT):
        results.append(result := _send_requests(url, server, requests, client_count))
        statuses = Counter(response.status_code for response in result.responses)
        print(
            f"{client_count:2} clients: {audio_seconds / result.wall_seconds:.2f} s of audio per second, "
            f"{audio_seconds / result.cpu_seconds:.2f} per server CPU second, "
            f"{server.memory_info().rss / 1e6:.0f} MB, statuses {dict(sorted(statuses.items()))}",
            flush=True,
        )
    single, concurrent = results
    equal_count = sum(a.content == b.content for a, b in zip(single.responses, concurrent.responses, strict=True))
    print(
        f"gain: {single.wall_seconds / concurrent.wall_seconds:.2f}x per second, "
        f"{single.cpu_seconds / concurrent.cpu_seconds:.2f}x per CPU second; "
        f"{equal_count} of {len(requests)} responses are identical"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest")
    parser.add_argument("--requests", type=int, default=128, help="the number of valid requests in each run")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=["asr"])
    args, server_options = parser.parse_known_args()
    utterances = read_lists([args.manifest])
    indices = (index * len(utterances) // args.requests for index in range(args.requests))
    jobs = [(task, utterances[index]) for task, index in zip(cycle(args.tasks), indices)]
    with tempfile.TemporaryDirectory() as directory, (log := Path(directory, "log")).open("w") as stderr:
        command = [sys.executable, "-m", "joint", "serve", "--port=0", f"--store={directory}/voices.db"]
        server = psutil.Popen([*command, *server_options], stdout=subprocess.DEVNULL, stderr=stderr)
        try:
            while not (url := re.search(r"serving on (\S+) and", log.read_text())):
                if server.poll() is not None:
                    sys.exit(log.read_text())
                time.sleep(0.2)
            _compare_client_counts(url[1], server, jobs)
        finally:
            server.terminate()
            server.wait()


if __name__ == "__main__":
    main()
