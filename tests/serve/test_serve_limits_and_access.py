"""Access control, limits, cancellation and logging, on HTTP, the WebSocket and gRPC."""

import json
import logging
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import grpc
import httpx2
import numpy as np
import openai
import pytest
import uvicorn
from serving import EndlessModel, get_rpc_code, load_protos, run_server, send_raw_post, wait_until
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from joint.audio.encode import Encoding, encode_audio
from joint.errors import AudioTooLongError

pb, Code = load_protos()[0], grpc.StatusCode
API_KEY = "s3cret/+=,key"
SILENCE = np.zeros(16000, np.float32)


@pytest.fixture
def endless_model(model):
    return EndlessModel(model.runtime, model.store)


def get_websocket_status(server, query="", **options):
    try:
        with server.connect_live(query, **options):
            return 101
    except InvalidStatus as error:
        assert json.loads(error.response.body)["error"]["message"]
        return error.response.status_code


def get_websocket_error(server, *messages, query=""):
    with server.connect_live(query) as live:
        for message in messages:
            live.send(message)
        error = json.loads(live.recv(120))["error"]["message"]
        with pytest.raises(ConnectionClosed):
            live.recv(120)
        return live.close_code, error


def get_status_per_protocol(server, **headers):
    return (
        server.http.get("/v1/voices", headers=headers).status_code,
        get_websocket_status(server, additional_headers=headers),
        get_rpc_code(server.rpc.ListVoices, pb.Empty(), metadata=list(headers.items())),
    )


def test_serve_command_listens_on_loopback_until_sigint(tiny_model, monkeypatch):
    monkeypatch.setenv("JOINT_API_KEY", API_KEY)
    command = [sys.executable, "-m", "joint", "serve", "--port", "0", "--model", tiny_model]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = next(line for line in process.stderr if line.startswith("serving"))
            url = re.fullmatch(r"serving on (http://127\.0\.0\.1:\d+) and gRPC on 127\.0\.0\.1:\d+\n", line)[1]
            assert httpx2.get(f"{url}/health").json() == {"status": "ok", "requests": 0, "capacity": 64}
            assert httpx2.get(f"{url}/v1/voices").status_code == 401
        finally:
            process.send_signal(signal.SIGINT)
        assert re.fullmatch(r"/v1 401 [\d.]+ s\n", process.stderr.read()) and process.wait() == 130


def test_invalid_settings_give_one_line_before_the_model_loads(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("JOINT_API_KEY", "")
    with socket.create_server(("127.0.0.1", 0)) as occupied:
        for options, message in [
            (["--host", "0.0.0.0"], "needs an API key"),
            (["--api-key", "two words"], "without spaces"),
            (["--port", occupied.getsockname()[1]], "in use"),
            (["--grpc-port", occupied.getsockname()[1]], "in use"),
            (["--port", 70000], "expected a port"),
        ]:
            result = cli("serve", "--model", tmp_path, "--port", 0, *options)
            assert result.status == 2 and message in result.err and result.err.count("\n") == 1


def test_api_key_is_required_on_every_route_and_protocol(endless_model):
    with run_server(endless_model, api_key=API_KEY) as server:
        assert get_status_per_protocol(server) == (401, 401, Code.UNAUTHENTICATED)
        assert get_status_per_protocol(server, authorization=f"Bearer {API_KEY}x") == (401, 401, Code.UNAUTHENTICATED)
        assert get_status_per_protocol(server, authorization=f"Bearer {API_KEY}") == (200, 101, Code.OK)
        assert get_websocket_status(server, subprotocols=["joint", "key.s3cret%2F%2B%3D%2Ckey"]) == 101
        assert get_websocket_status(server, subprotocols=["joint", "key.s3cret"]) == 401
        schema = server.http.get("/openapi.json").json()
        assert schema["security"] and len(schema["paths"]) > 10
        for path, methods in schema["paths"].items():
            for method in methods:
                assert server.http.request(method, path).status_code == (200 if path == "/health" else 401)
        with pytest.raises(openai.AuthenticationError, match="missing or wrong"):
            openai.OpenAI(base_url=f"{server.url}/v1", api_key="wrong").models.list()
        assert server.http.get("/", headers={"host": "speech.test"}).status_code == 200


def test_cross_origin_and_dns_rebinding_requests_are_rejected(endless_model):
    with run_server(endless_model) as server:
        forbidden = (403, 403, Code.PERMISSION_DENIED)
        for origin in ("http://other.test", "null", "http://127.0.0.1", f"{server.url}.other.test"):
            assert get_status_per_protocol(server, origin=origin) == forbidden
        navigation_headers = {"sec-fetch-site": "cross-site", "sec-fetch-mode": "navigate"}
        assert get_status_per_protocol(server, **navigation_headers) == forbidden
        page = server.http.get("/", headers=navigation_headers)
        assert page.status_code == 200 and "frame-ancestors 'none'" in page.headers["content-security-policy"]
        assert get_status_per_protocol(server, origin=server.url)[:2] == (200, 101)

        for name, status in {"localhost": 200, "[::1]": 200, "other.test": 403, "localhost.test": 403}.items():
            headers = {"host": f"{name}:{server.port}", "origin": f"http://{name}:{server.port}"}
            for path in ("/", "/v1/voices"):
                assert server.http.get(path, headers=headers).status_code == status
        with (
            socket.create_connection(("127.0.0.1", server.port)) as connection,
            pytest.raises(InvalidStatus, match="403"),
        ):
            connect("ws://other.test/v1/audio/live", sock=connection, origin="http://other.test")
        with pytest.raises(httpx2.TransportError):  # browsers use HTTP/2 only finished TLS
            httpx2.post(f"http://{server.grpc_address}/joint.v1.Speech/ListVoices")


def test_request_fields_are_never_opened_as_paths(model, sentence, monkeypatch, tmp_path):
    (tmp_path / "lexicon.txt").write_text("Hi = hello\n")
    lexicon_path = str(tmp_path / "lexicon.txt")
    path, audio = str(sentence.path), sentence.path.read_bytes()
    with run_server(model) as server:
        post = server.http.post
        responses = [
            post("/v1/audio/speech", json={"input": "Hi", "voice": path}),
            post("/v1/audio/speech", json={"input": "Hi", "voice": {"id": path}}),
            post("/v1/audio/speech", json={"input": f'<speak><voice name="{path}">Hi</voice></speak>'}),
            post("/v1/audio/speech", json={"input": "Hi", "lexicon": lexicon_path}),
            post("/v1/audio/clones", files={"sample": audio}, data={"input": "Hi", "lexicon": lexicon_path}),
            post("/v1/audio/clones", files={"sample": audio}, data={"input": "Hi", "lexicon": f'"{lexicon_path}"'}),
            post("/v1/audio/conversions", files={"file": audio}, data={"voice": path}),
            post("/v1/audio/conversions", files={"file": audio}, data={"sample": path}),
            post("/v1/audio/transcriptions", data={"file": path}),
            post("/v1/audio/transcriptions", files={"file": ("a.txt", f"ffconcat version 1.0\nfile {path}\n")}),
            post("/v1/speakers/identify", files={"file": audio}),
        ]
        assert [response.status_code for response in responses] == [400] * len(responses)
        assert not any(str(model.store.path) in response.text for response in responses)
        request = pb.SpeakRequest(text="Hi", voice={"name": path})
        assert get_rpc_code(server.rpc.Speak, request) == Code.INVALID_ARGUMENT
        assert server.http.get("/%2e%2e/app.py").status_code == 404

        counts = iter([{path: 1}])  # a race: the name is enrolled at the first lookup, and removed before the next
        monkeypatch.setattr(model.store, "count_recordings", lambda: next(counts, {}))
        assert post("/v1/audio/speech", json={"input": "Hi", "voice": path}).status_code == 400


def test_uploads_are_limited_in_bytes_and_in_decoded_length(model):
    oversized, overlong = (
        bytes(1_100_000),
        b"".join(encode_audio([SILENCE] * 12, Encoding("aac"))),
    )  # aac has no duration header
    long_pauses = "<speak>" + 'Hi<break time="5s"/>' * 3 + "</speak>"
    with run_server(model, max_megabytes=1, max_seconds=10) as server:
        post, rpc = server.http.post, server.rpc
        form = server.http.build_request("POST", "/", files={"file": oversized})
        chunked = {"content": iter([form.read()]), "headers": {"content-type": form.headers["content-type"]}}
        for route, content, message in [
            ("audio/transcriptions", {"files": {"file": oversized}}, "1 MB"),
            ("audio/transcriptions", chunked, "1 MB"),
            ("audio/transcriptions", {"files": {"file": overlong}}, "10 s"),
            ("audio/conversions", {"files": {"file": overlong}}, "10 s"),
            ("audio/clones", {"files": {"sample": overlong}, "data": {"input": "Hi"}}, "10 s"),
            ("embeddings/speech", {"files": {"file": overlong}}, "10 s"),
            ("speakers", {"files": {"file": overlong}, "data": {"name": "a"}}, "10 s"),
            ("speakers", {"files": [("file", b"a")] * 21, "data": {"name": "a"}}, "20"),
            ("audio/speech", {"json": {"input": "a " * 50_001}}, "100,000 characters"),
            ("audio/speech", {"json": {"input": long_pauses, "response_format": "wav"}}, "10 s"),
            ("embeddings/text", {"json": {"input": "a " * 2_501}}, "5,000 characters"),
        ]:
            response = post(f"/v1/{route}", **content)
            assert response.status_code == 413 and f"limit of {message}" in response.json()["error"]["message"]
        assert get_rpc_code(rpc.Transcribe, pb.TranscribeRequest(audio=oversized)) == Code.RESOURCE_EXHAUSTED
        assert get_rpc_code(rpc.Transcribe, pb.TranscribeRequest(audio=overlong)) == Code.OUT_OF_RANGE
        assert get_rpc_code(rpc.Listen, iter([pb.ListenRequest(pcm=bytes(200_000))] * 2)) == Code.OUT_OF_RANGE
        assert get_websocket_error(server, *[bytes(200_000)] * 2) == (
            1009,
            "the stream is longer than the limit of 10 s",
        )
        with server.connect_live("?rate=96000") as live, pytest.raises(ConnectionClosed):
            live.send(oversized)
            live.recv(120)


def test_malformed_requests_give_client_errors(model):
    with run_server(model) as server:
        as_json = {"content-type": "application/json"}
        for body in (
            "{",
            "[]",
            "[" * 100_000,
            b"\xff\xfe\xfd",
            '{"input": 1}',
            '{"input": "Hi", "speed": NaN}',
            '{"input": "Hi", "sample_rate": 7}',
            r'{"input": "\ud800"}',
            r'{"input": "Hi", "voice": "\ud800\u0000"}',
        ):
            response = server.http.post("/v1/audio/speech", content=body, headers=as_json)
            assert (response.status_code, response.json()["error"]["type"]) == (400, "invalid_request_error"), body[:40]
        for content_type in ("multipart/form-data", "multipart/form-data; boundary=a", "audio/wav"):
            response = server.http.post(
                "/v1/audio/transcriptions", content=b"RIFF", headers={"content-type": content_type}
            )
            assert response.status_code == 400
        assert get_websocket_status(server, "?rate=fast") == 400
        assert "sample rate of 0 Hz" in get_websocket_error(server, query="?rate=0")[1]
        assert get_websocket_error(server, "hello")[0] == 1008
        raw = server.channel.unary_unary("/joint.v1.Speech/Transcribe")
        assert get_rpc_code(raw, b"\xff") == get_rpc_code(raw, b"") == Code.INVALID_ARGUMENT
        assert get_rpc_code(server.rpc.Verify, pb.VerifyRequest(threshold=float("nan"))) == Code.INVALID_ARGUMENT


def test_grpc_listens_before_http_reports_health(model, monkeypatch):
    start_http, error_numbers = uvicorn.Server.startup, []

    async def connect_grpc_and_start_http(server, sockets):
        host, port = server.grpc_address.split(":")
        with socket.socket() as connection:
            error_numbers.append(connection.connect_ex((host, int(port))))
        await start_http(server, sockets)

    monkeypatch.setattr(uvicorn.Server, "startup", connect_grpc_and_start_http)
    with run_server(model):
        assert error_numbers == [0]


def test_full_queue_gives_429_and_long_jobs_do_not_block_short_ones(endless_model):
    with run_server(endless_model, workers=1, queue=3) as server, ExitStack() as open_requests:
        open_requests.enter_context(send_raw_post(server, "/v1/audio/transcriptions", files={"file": b"a"}))
        call = server.rpc.Transcribe.future(pb.TranscribeRequest())
        open_requests.callback(call.cancel)
        wait_until(lambda: server.queue.active_count == 2)
        assert server.http.get("/v1/voices").status_code == 200
        with server.connect_live():
            assert get_status_per_protocol(server) == (429, 429, Code.RESOURCE_EXHAUSTED)
            assert server.http.get("/v1/voices").headers["retry-after"] == "1"
            health = server.http.get("/health")
            assert (health.status_code, health.json()) == (503, {"status": "saturated", "requests": 3, "capacity": 3})
        open_requests.close()
        wait_until(lambda: not server.queue.active_count)
        assert get_status_per_protocol(server) == (200, 101, Code.OK)


def test_client_disconnect_cancels_the_job(endless_model, caplog):
    one_hour_pcm = bytes(2 * 4000 * 3600)

    @contextmanager
    def cancel_on_exit(call):
        yield
        call.cancel()

    @contextmanager
    def stream_live():
        with server.connect_live("?rate=4000") as connection:
            connection.send(one_hour_pcm)
            connection.send("end")
            yield

    with run_server(endless_model) as server:
        for start_request in (
            lambda: send_raw_post(server, "/v1/audio/transcriptions", files={"file": b"a"}),
            lambda: send_raw_post(server, "/v1/audio/transcriptions", files={"file": b"a"}, data={"stream": True}),
            lambda: send_raw_post(server, "/v1/audio/speech", json={"input": "Hi"}),
            lambda: send_raw_post(server, "/v1/audio/conversions", files={"file": b"a"}),
            stream_live,
            lambda: cancel_on_exit(server.rpc.Transcribe.future(pb.TranscribeRequest())),
            lambda: cancel_on_exit(server.rpc.Speak(pb.SpeakRequest())),
            lambda: cancel_on_exit(server.rpc.Listen(iter([pb.ListenRequest(pcm=one_hour_pcm, rate=4000)]))),
        ):
            endless_model.step_count = 0
            with start_request():
                wait_until(lambda: endless_model.step_count > 2)
            wait_until(lambda: not server.queue.active_count)
            step_count = endless_model.step_count
            time.sleep(0.05)
            assert endless_model.step_count == step_count < 720  # the number of 5 s steps in an hour
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_mid_stream_error_is_distinct_from_end_of_stream(endless_model):
    endless_model.error = AudioTooLongError("too long")
    with run_server(endless_model) as server:
        with pytest.raises(httpx2.RemoteProtocolError):
            server.http.post("/v1/audio/speech", json={"input": "Hi", "response_format": "pcm"})
        endless_model.step_count = 0
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="any")
        events = client.audio.transcriptions.create(model="any", file=b"a", stream=True)
        assert next(events).delta == "word"
        with pytest.raises(openai.APIError, match="too long"):
            next(events)


def test_request_content_is_not_logged_on_internal_errors(endless_model, caplog, capfd, monkeypatch):
    secret = "swordfish"
    endless_model.error, endless_model.step_count = ValueError(secret), 1
    caplog.set_level(logging.INFO, "joint")
    monkeypatch.setattr(logging.getLogger("joint"), "handlers", [])  # an earlier command may have added a handler
    with run_server(endless_model) as server:
        responses = [
            server.http.post(f"/v1/audio/speech?{secret}", json={"input": secret}),
            server.http.post("/v1/audio/transcriptions", files={"file": (secret, secret)}),
            server.http.post("/v1/audio/speech", json={"input": [secret]}),
            server.http.delete(f"/v1/speakers/{secret}"),
            server.http.get(f"/v1/{secret}"),
        ]
        assert [response.status_code for response in responses] == [500, 500, 400, 404, 404]
        assert get_websocket_error(server, secret.encode(), query=f"?{secret}")[0] == 1011
        assert get_rpc_code(server.rpc.Speak, pb.SpeakRequest(text=secret)) == Code.INTERNAL
    logged = "\n".join(
        logging.Formatter().format(record) for record in caplog.records if not record.name.startswith("httpx")
    )
    assert "/v1/audio/speech 500" in logged and logged.count("ValueError at") == 4
    assert secret not in logged + "".join(capfd.readouterr())
