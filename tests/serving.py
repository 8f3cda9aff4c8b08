"""Runs a server in a thread, on free loopback ports, with a client for each protocol."""

import socket
import sys
import threading
import time
from contextlib import contextmanager
from functools import cache, partial
from types import SimpleNamespace

import grpc
import httpx2
import numpy as np
from websockets.sync.client import connect

import joint
from joint.audio.encode import Encoding, encode_audio
from joint.decoding.ctc import TimedWord
from joint.serve.rpc.server import PROTO_PATH
from joint.serve.server import Server
from joint.serve.settings import ServerSettings
from joint.tasks.transcribe import Transcript

TIMEOUT_SECONDS = 120


class EndlessModel(joint.Model):
    """A stub whose jobs never end. It counts their steps, and raises `error`, if set, from the second step on."""

    step_count, error, chunk_samples = 0, None, 320

    def _repeat(self, chunk):
        while True:
            self.step_count += 1
            if self.error and self.step_count > 1:
                raise self.error
            time.sleep(0.01)
            yield chunk

    def transcribe_pieces(self, *_, **__):
        return self._repeat(Transcript("word", (TimedWord("word", 0, 1),), 1))

    def speak_timed_pieces(self, *_, **__):
        return self._repeat(SimpleNamespace(samples=np.zeros(self.chunk_samples, np.float32)))

    def convert_pieces(self, *_, **__):
        return (chunk.samples for chunk in self.speak_timed_pieces())

    def recognizer(self, *_, **__):
        return SimpleNamespace(feed=lambda _: next(self._repeat([])), finish=list)


def wait_until(condition):
    """Poll `condition` until it is true, and return its value."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timeout after {TIMEOUT_SECONDS} s"
        time.sleep(0.01)
    return result


def encode_wav(samples):
    """Return `samples` at 16 kHz as the bytes of a WAV file."""
    return b"".join(encode_audio([samples], Encoding("wav")))


@cache
def load_protos():
    """Compile speech.proto as a client does, and return its message and service modules."""
    sys.path.append(str(PROTO_PATH.parent))
    try:
        return grpc.protos_and_services(PROTO_PATH.name)
    finally:
        sys.path.remove(str(PROTO_PATH.parent))


@contextmanager
def run_server(model, **settings):
    """Serve `model` with the `ServerSettings` fields in `settings`, and yield its addresses and clients."""
    server = Server(lambda: model, ServerSettings(port=0, grpc_port=0, **settings))
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        wait_until(lambda: server.started)
        with (
            httpx2.Client(base_url=server.url, timeout=TIMEOUT_SECONDS) as http,
            grpc.insecure_channel(server.grpc_address) as channel,
        ):
            yield SimpleNamespace(
                model=model,
                url=server.url,
                port=server.config.port,
                grpc_address=server.grpc_address,
                queue=server.service.queue,
                stop=partial(setattr, server, "should_exit", True),
                http=http,
                channel=channel,
                rpc=load_protos()[1].SpeechStub(channel),
                connect_live=partial(_connect_live, server.url),
            )
    finally:
        server.should_exit = True
        thread.join()


def get_rpc_code(call, *arguments, **options):
    try:
        response = call(*arguments, **options)
        if isinstance(response, grpc.Call):
            list(response)
    except grpc.RpcError as error:
        return error.code()
    return grpc.StatusCode.OK


@contextmanager
def send_raw_post(server, route, missing_bytes=0, **content):
    """Yield a socket that has sent a POST request, except for its last `missing_bytes` bytes."""
    request = server.http.build_request("POST", route, **content)
    head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    data = f"POST {route} HTTP/1.1\r\n{head}\r\n".encode() + request.read()
    with socket.create_connection(("127.0.0.1", server.port), 120) as connection:
        connection.sendall(data[: len(data) - missing_bytes])
        yield connection


def _connect_live(url, query="", **options):
    return connect(f"{url.replace('http', 'ws')}/v1/audio/live{query}", **options)
