"""Silent, trickling and non-reading clients, and requests in progress at a shutdown, on every protocol."""

import asyncio
import json
import logging
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import chain
from types import SimpleNamespace

import grpc
import numpy as np
import pytest
from serving import EndlessModel, get_rpc_code, load_protos, run_server, send_raw_post, wait_until

from joint.audio.waveform import to_pcm16
from joint.serve.job_queue import JobQueue
from joint.tasks.streaming import StreamingUpdate

pb, Code = load_protos()[0], grpc.StatusCode
TRANSCRIPTIONS = "/v1/audio/transcriptions"


@pytest.fixture
def endless_model(model):
    return EndlessModel(model.runtime, model.store)


@pytest.fixture
def silent_requests():
    """A gRPC request stream that sends nothing and stays open during the test."""
    finished = threading.Event()
    yield iter(finished.wait, True)
    finished.set()


def read_until_closed(connection):
    data = b""
    with suppress(ConnectionResetError):
        while chunk := connection.recv(1 << 20):
            data += chunk
    return data


def read_live_messages(live):
    messages = [json.loads(live.recv(120))]
    while messages[-1]["type"] != "error":
        messages.append(json.loads(live.recv(120)))
    wait_until(lambda: live.close_code)
    return messages


def test_silent_clients_time_out_and_release_their_slots(endless_model, silent_requests):
    with run_server(endless_model, timeout=0.3) as server:
        with send_raw_post(server, TRANSCRIPTIONS, missing_bytes=10, files={"file": b"a"}) as connection:
            assert read_until_closed(connection).startswith(b"HTTP/1.1 408")
        with server.connect_live() as live:
            assert read_live_messages(live)[-1]["error"]["code"] == "timeout" and live.close_code == 1008
        assert get_rpc_code(server.rpc.Listen, silent_requests) == Code.DEADLINE_EXCEEDED
        requests = chain([pb.ListenRequest(pcm=bytes(2))], silent_requests)
        assert get_rpc_code(server.rpc.Listen, requests) == Code.DEADLINE_EXCEEDED
        for data in (b"", b"GET /health HTTP/1.1\r\n"):
            with socket.create_connection(("127.0.0.1", server.port), 120) as connection:
                connection.sendall(data)
                assert read_until_closed(connection) == b""
        wait_until(lambda: not server.queue.active_count)


def test_trickling_clients_time_out(endless_model):
    def trickle_until_dropped(send_bytes):
        def is_dropped():
            with suppress(Exception):  # the server may already have closed the connection
                send_bytes(bytes(2))
            return not server.queue.active_count

        wait_until(lambda: server.queue.active_count)
        wait_until(is_dropped)

    def generate_requests():
        while True:
            time.sleep(0.01)
            yield pb.ListenRequest(pcm=bytes(2))

    with run_server(endless_model, timeout=0.5) as server:
        with send_raw_post(server, TRANSCRIPTIONS, missing_bytes=90_000, files={"file": bytes(100_000)}) as connection:
            trickle_until_dropped(connection.sendall)
        with server.connect_live() as live:
            trickle_until_dropped(live.send)
        assert get_rpc_code(server.rpc.Listen, generate_requests()) == Code.DEADLINE_EXCEEDED


def test_steady_clients_and_slow_jobs_outlast_the_timeout(endless_model):
    def generate_chunks():
        for _ in range(25):
            time.sleep(0.05)
            yield bytes(4000)

    def feed_slowly(_):
        time.sleep(1.2)
        return []

    with run_server(endless_model, timeout=1) as server, ThreadPoolExecutor() as pool:
        headers = {"content-type": "application/json"}
        upload = pool.submit(server.http.post, "/v1/audio/speech", content=generate_chunks(), headers=headers)
        requests = (pb.ListenRequest(pcm=chunk) for chunk in generate_chunks())
        assert get_rpc_code(server.rpc.Listen, requests) == Code.OK
        assert upload.result().status_code == 400  # read completely, and not JSON
        endless_model.recognizer = lambda *_, **__: SimpleNamespace(feed=feed_slowly, finish=list)
        assert get_rpc_code(server.rpc.Listen, iter([pb.ListenRequest(pcm=bytes(2))])) == Code.OK


def test_clients_that_stop_reading_release_their_slots(endless_model, caplog):
    endless_model.chunk_samples = 500_000
    update = StreamingUpdate("a" * 500_000, True, 0, 1, ())
    endless_model.recognizer = lambda *_, **__: SimpleNamespace(feed=lambda _: [update] * 100, finish=list)

    def wait_for_send_timeout():
        wait_until(lambda: server.queue.active_count)
        wait_until(lambda: not server.queue.active_count)

    with run_server(endless_model, timeout=0.3) as server:
        body = {"input": "Hi", "response_format": "pcm", "sample_rate": 16000}
        with send_raw_post(server, "/v1/audio/speech", json=body) as connection:
            wait_for_send_timeout()
            assert read_until_closed(connection).startswith(b"HTTP/1.1 200")
        with server.connect_live(max_queue=1, close_timeout=0.1) as live:
            live.send(bytes(2))
            wait_for_send_timeout()
        call = server.rpc.Speak(pb.SpeakRequest())
        wait_for_send_timeout()
        assert get_rpc_code(lambda: call) == Code.DEADLINE_EXCEEDED
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_live_streams_get_their_final_text_at_a_shutdown(model, silent_requests):
    samples = model.speak("Good morning", sample_rate=16000).samples
    pcm = to_pcm16(samples[: np.flatnonzero(samples > 0.01)[-1]])  # no pause ends the utterance
    with run_server(model, shutdown_timeout=120) as server, server.connect_live("?written=false") as live:
        live.send(pcm)
        call = server.rpc.Listen(chain([pb.ListenRequest(pcm=pcm)], silent_requests))
        assert json.loads(live.recv(120))["type"] == "partial" and not next(call).final
        server.stop()
        *_, final, error = read_live_messages(live)
        assert (final["type"], final["text"]) == ("final", "good morning")
        assert (error["error"]["code"], live.close_code) == ("shutting_down", 1012)
        assert next(update for update in call if update.final).text == "good morning"
        assert call.code() == Code.UNAVAILABLE


def test_live_stream_with_a_backlog_gets_its_final_text_after_the_shutdown_timeout(endless_model):
    fed_steps, final = [], StreamingUpdate("bye", True, 0, 1, ())

    def feed_after_abort(samples):
        fed_steps.append(samples)
        wait_until(lambda: server.queue.is_aborted)
        return []

    endless_model.recognizer = lambda *_, **__: SimpleNamespace(feed=feed_after_abort, finish=lambda: [final])
    with run_server(endless_model, shutdown_timeout=0.1) as server:
        call = server.rpc.Listen(iter([pb.ListenRequest(pcm=bytes(60 * 32000))]))
        wait_until(lambda: fed_steps)
        server.stop()
        assert next(call).text == "bye" and call.code() == Code.UNAVAILABLE and len(fed_steps) == 2


def test_live_steps_have_priority_at_a_shutdown():
    async def run_steps():
        queue, order = JobQueue(1, 2), []
        queue.stopping.set()
        with queue.track_live_stream():
            other = asyncio.create_task(queue.run_step(lambda: order.append("other")))
            for _ in range(3):
                await queue.run_step(lambda: order.append("live"), is_live=True)
        await other
        return order

    assert asyncio.run(run_steps()) == ["live", "live", "live", "other"]


def test_requests_that_outlast_a_shutdown_get_an_error(endless_model):
    with run_server(endless_model, shutdown_timeout=0.2) as server, ExitStack() as stack:
        connections = [
            stack.enter_context(send_raw_post(server, TRANSCRIPTIONS, files={"file": b"a"}, **options))
            for options in ({}, {"missing_bytes": 10}, {"data": {"stream": True}})
        ]
        call = server.rpc.Transcribe.future(pb.TranscribeRequest())
        wait_until(lambda: server.queue.active_count == 4 and endless_model.step_count > 10)
        server.stop()
        *responses, events = map(read_until_closed, connections)
        for response in responses:
            head, _, body = response.partition(b"\r\n\r\n")
            assert head.startswith(b"HTTP/1.1 503") and json.loads(body)["error"]["code"] == "shutting_down"
        assert b'"shutting_down"' in events.rpartition(b"data: ")[2] and events.endswith(b"\r\n0\r\n\r\n")
        assert (call.code(), "shutting down" in call.details()) == (Code.UNAVAILABLE, True)


def test_shutdown_refuses_new_requests_and_completes_those_in_progress(endless_model):
    with (
        run_server(endless_model, shutdown_timeout=120) as server,
        send_raw_post(server, "/v1/audio/speech", missing_bytes=1, json={}) as connection,
    ):
        wait_until(lambda: server.queue.active_count)
        server.stop()
        wait_until(lambda: server.http.get("/health").json()["status"] == "stopping")
        assert server.http.get("/v1/voices").status_code == 503
        assert get_rpc_code(server.rpc.ListVoices, pb.Empty()) == Code.UNAVAILABLE
        connection.sendall(b"}")
        assert b"input: Field required" in read_until_closed(connection)
