"""The shipped model's tasks through the OpenAI client, plain HTTP, the WebSocket and gRPC."""

import base64
import io
import json
import sqlite3
import subprocess
import sys
import wave
from contextlib import closing
from pathlib import Path

import grpc
import numpy as np
import openai
import pytest
import soxr
from serving import encode_wav, load_protos, run_server

import joint
from joint.audio.encode import AUDIO_FORMATS, OUTPUT_SAMPLE_RATES, Encoding, encode_audio
from joint.audio.io import read_audio
from joint.audio.waveform import from_pcm16, to_pcm16
from joint.decoding.ctc import TimedWord
from joint.serve.http.transcripts import TranscriptRenderer
from joint.storage.voice_store import VoiceStore
from joint.tasks.subtitles import to_srt
from joint.tasks.transcribe import Transcript

WRITTEN_TEXT = "Please bring the green box to the kitchen this evening."
OPENAI_VOICES = [
    "alloy",
    "ash",
    "ballad",
    "coral",
    "echo",
    "fable",
    "onyx",
    "nova",
    "sage",
    "shimmer",
    "verse",
    "marin",
    "cedar",
]
pb = load_protos()[0]


@pytest.fixture(scope="module")
def shared_server(shipped, tmp_path_factory):
    with run_server(joint.Model(shipped.runtime, VoiceStore(tmp_path_factory.mktemp("store") / "v.db"))) as server:
        yield server


@pytest.fixture
def server(shared_server):
    yield shared_server
    shared_server.model.store.path.unlink(missing_ok=True)


@pytest.fixture
def client(server):
    """An OpenAI client that validates every response against its types."""
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="any", _strict_response_validation=True) as client:
        yield client


@pytest.fixture(scope="module")
def first_wav(sentence):
    return sentence.path.read_bytes()


@pytest.fixture(scope="module")
def second_wav(shipped):
    return encode_wav(
        shipped.speak("Nobody told me about the train to the coast.", shipped.voices[1], sample_rate=16000).samples
    )


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("format", AUDIO_FORMATS)
def test_encoding_preserves_a_tone_in_every_format_and_sample_rate(format, streaming):
    tone = (0.3 * np.sin(2 * np.pi * 440 * np.arange(32000) / 16000)).astype(np.float32)
    for rate in OUTPUT_SAMPLE_RATES:
        chunks = list(encode_audio(np.split(tone, 2), Encoding(format, rate, streaming)))
        assert any(chunks[:2]) == (streaming or not AUDIO_FORMATS[format].has_length)
        data = b"".join(chunks)
        if format in ("mulaw", "alaw"):
            wav = b"".join(encode_audio(np.split(tone, 2), Encoding(f"wav_{format}", rate, streaming=True)))
            assert wav.endswith(data) and len(data) == 2 * rate
            data = wav
        decoded = read_audio(joint.Audio(from_pcm16(data), rate) if format == "pcm" else io.BytesIO(data))
        assert 2 <= len(decoded) / 16000 < (2.25 if format in ("mp3", "aac", "m4a") else 2.01)
        assert np.abs(np.fft.rfft(decoded[8000:24000])).argmax() == 440
        assert decoded[8000:24000].std() == pytest.approx(tone.std(), rel=0.1)


def test_openai_transcription_response_formats(client, sentence):
    def transcribe(**options):
        return client.audio.transcriptions.create(model="whisper-1", file=sentence.path, **options)

    result = transcribe(
        language="en", prompt="boxes", temperature=0.2, include=["logprobs"], extra_body={"stream": True}
    )
    assert result.text == WRITTEN_TEXT and result.usage.seconds == pytest.approx(sentence.audio.duration)
    assert [language.code for language in result.languages] == ["en"]
    assert [entry.token for entry in result.logprobs if -1 < entry.logprob <= 0] == WRITTEN_TEXT.split()
    assert transcribe(response_format="text", extra_body={"written": False}) == sentence.text + "\n"
    assert transcribe(response_format="srt").startswith("1\n00:00:00,")
    assert transcribe(response_format="vtt").startswith("WEBVTT\n\n00:00:00.")
    verbose = transcribe(response_format="verbose_json", timestamp_granularities=["word", "segment"])
    assert "".join(segment.text for segment in verbose.segments) == f" {WRITTEN_TEXT}"
    assert [word.word for word in verbose.words] == WRITTEN_TEXT.split()
    times = [time for word in verbose.words for time in (word.start, word.end)]
    assert times == sorted(times) and 1 < times[-1] <= verbose.duration


def test_openai_diarization_with_known_speakers_and_streaming(client, server, first_wav, second_wav):
    conversation = encode_wav(
        np.concatenate([read_audio(io.BytesIO(first_wav)), np.zeros(16000), read_audio(io.BytesIO(second_wav))])
    )
    options = {
        "model": "gpt-4o-transcribe-diarize",
        "file": conversation,
        "response_format": "diarized_json",
        "chunking_strategy": {"type": "server_vad", "threshold": 0.5},
        "known_speaker_names": ["agent", "customer"],
        "known_speaker_references": [
            f"data:audio/wav;base64,{base64.b64encode(data).decode()}" for data in (first_wav, second_wav)
        ],
    }
    result = client.audio.transcriptions.create(**options)
    assert [segment.speaker for segment in result.segments] == ["agent", "customer"]
    assert result.segments[0].text == WRITTEN_TEXT and not server.model.store.count_recordings()
    *events, done = client.audio.transcriptions.create(**options, stream=True)
    assert "".join(event.delta for event in events if event.type.endswith("delta")) == done.text == result.text
    assert [event.speaker for event in events[1::2]] == ["agent", "customer"]
    assert [delta.segment_id for delta in events[::2]] == [segment.id for segment in events[1::2]] == ["seg_0", "seg_1"]
    assert [language.code for language in done.languages] == ["en"]


def test_unknown_speakers_get_unused_letters_in_order_of_appearance():
    speakers = ["speaker 2", "A", "speaker 1", "speaker 2", *(f"speaker {number}" for number in range(3, 28))]
    words = tuple(TimedWord("hi", index, index + 1, speaker=speaker) for index, speaker in enumerate(speakers))
    response = TranscriptRenderer("diarized_json", (), False, "a", {"A"}).create_response(Transcript("", words, 30))
    labels = [segment["speaker"] for segment in json.loads(response.body)["segments"]]
    assert labels == ["B", "A", "C", "B", *"DEFGHIJKLMNOPQRSTUVWXYZ", "AA", "AB"]


def test_openai_speech_response_formats(client, server):
    def synthesize(**options):
        return client.audio.speech.create(model="tts-1", voice="alloy", input="Good morning.", **options)

    expected = server.model.speak(
        "Good morning.", server.http.get("/v1/voices").json()["aliases"]["alloy"], sample_rate=24000
    )
    default = synthesize(instructions="Cheerfully.")
    assert default.response.headers["content-type"] == "audio/mpeg"
    assert server.model.transcribe(io.BytesIO(default.content)).text == "good morning"
    pcm = synthesize(response_format="pcm").content
    assert pcm == to_pcm16(expected.samples)
    with wave.open(io.BytesIO(synthesize(response_format="wav").content)) as file:
        assert (file.getframerate(), file.getnframes()) == (24000, len(pcm) // 2)
    assert synthesize(response_format="wav", stream_format="audio").content[44:] == pcm
    for format, magic_bytes in {"opus": b"OggS", "flac": b"fLaC", "aac": b"\xff\xf1"}.items():
        assert synthesize(response_format=format).content.startswith(magic_bytes)
    assert len(synthesize(response_format="pcm", speed=2).content) == pytest.approx(len(pcm) / 2, rel=0.05)
    lines = synthesize(response_format="pcm", stream_format="sse").text.split("\n\n")[:-1]
    *deltas, done = (json.loads(line.removeprefix("data: ")) for line in lines)
    assert b"".join(base64.b64decode(delta["audio"]) for delta in deltas) == pcm
    assert done["type"] == "speech.audio.done"


def test_openai_model_and_voice_aliases(client, server):
    def synthesize(voice):
        return client.audio.speech.create(model="gpt-4o-mini-tts", voice=voice, input="Hi.").content

    assert {"whisper-1", "tts-1"} <= {model.id for model in client.models.list()}
    assert all(client.models.retrieve(model.id) == model for model in client.models.list())
    assert "tts-1" in [model["id"] for model in server.http.get("/v1/audio/models").json()["models"]]
    voices = server.http.get("/v1/audio/voices").json()["voices"]
    assert [voice["id"] for voice in voices] == [voice["name"] for voice in voices] == server.model.voices
    descriptions = {voice["id"]: voice["description"] for voice in voices}
    assert voices[0]["description"].startswith("default") and descriptions["bdl"].startswith("built-in, low pitch")
    assert server.rpc.ListVoices(pb.Empty()).descriptions == descriptions
    body = server.http.get("/v1/voices").json()
    assert body["voices"] == server.model.voices and sorted(body["aliases"]) == sorted(OPENAI_VOICES)
    assert synthesize("echo") == synthesize({"id": body["aliases"]["echo"]}) != synthesize("nova")


def test_openai_errors(client, first_wav):
    transcribe, speak = client.audio.transcriptions.create, client.audio.speech.create
    for call, options, param, message in [
        (transcribe, {"file": b"words"}, None, "not audio"),
        (transcribe, {"file": b"", "stream": True}, None, "empty"),
        (transcribe, {"file": first_wav, "language": "de"}, "language", "English only"),
        (transcribe, {"file": first_wav, "response_format": "xml"}, "response_format", "verbose_json"),
        (transcribe, {"file": first_wav, "known_speaker_names": ["a"]}, "known_speaker_references", "data URL"),
        (speak, {"voice": "alloy", "input": "..."}, None, "nothing to speak"),
        (speak, {"voice": "alloy", "input": "Hi", "speed": 9}, None, "between 0.25 and 4"),
        (speak, {"voice": "alloy", "input": "Hi", "response_format": "xml"}, None, "mp3, opus"),
        (speak, {"voice": "nobody", "input": "Hi", "stream_format": "sse"}, "voice", "no such voice"),
    ]:
        with pytest.raises(openai.BadRequestError, match=message) as error_info:
            call(model="any", **options)
        assert (error_info.value.type, error_info.value.param) == ("invalid_request_error", param)
    with pytest.raises(openai.NotFoundError) as error_info:
        client.embeddings.create(model="any", input="Hi")
    assert error_info.value.code == "not_found"


def test_speakers_cloning_and_conversion_over_http(server, sentence, first_wav, second_wav):
    http, name = server.http, "Ada/Löw <b>"

    def identify(audio):
        return http.post("/v1/speakers/identify", files={"file": audio}, data={"threshold": -1}).json()

    assert "nobody is enrolled" in identify(first_wav)["error"]["message"]
    assert http.post("/v1/speakers", data={"name": "x"}, files=[("file", first_wav), ("file", b"?")]).is_client_error
    for speaker_name, audio in ((name, second_wav), ("first", first_wav)):
        response = http.post("/v1/speakers", data={"name": speaker_name}, files={"file": audio})
        assert response.json() == {"name": speaker_name, "recordings": 1}
    assert [speaker["name"] for speaker in http.get("/v1/speakers").json()["speakers"]] == [name, "first"]
    assert identify(first_wav)["name"] == "first"
    assert not http.post("/v1/speakers/verify", files={"first": first_wav, "second": second_wav}).json()["same"]

    converted = http.post("/v1/audio/conversions", files={"file": first_wav}, data={"voice": name}).content
    assert identify(converted)["name"] == name
    assert len(read_audio(io.BytesIO(converted))) == pytest.approx(16000 * sentence.audio.duration, abs=1)
    cloned = http.post("/v1/audio/clones", files={"sample": second_wav}, data={"input": WRITTEN_TEXT}).content
    expected = server.model.speak(WRITTEN_TEXT, io.BytesIO(second_wav))
    assert cloned[44:] == to_pcm16(expected.samples) and int.from_bytes(cloned[24:28], "little") == expected.rate
    assert [http.delete(f"/v1/speakers/{name}").status_code for _ in range(2)] == [204, 404]


@pytest.mark.parametrize(("name", "message"), [("slt", "built-in voice"), (".", "URL"), ("..", "URL")])
def test_reserved_names_cannot_be_enrolled_but_can_be_removed(server, cli, sentence, first_wav, name, message):
    store = server.model.store
    with pytest.raises(joint.JointError, match=message):
        server.model.enroll(name, sentence.path)
    assert message in cli("speaker", "enroll", name, sentence.path, "--store", store.path).err
    assert message in server.http.post("/v1/speakers", data={"name": name}, files={"file": first_wav}).text
    with pytest.raises(grpc.RpcError, match=message):
        server.rpc.Enroll(pb.EnrollRequest(name=name, recordings=[first_wav]))
    assert not store.count_recordings()

    store.add_recordings("ada", [b"flac"])
    with closing(sqlite3.connect(store.path)) as database, database:
        database.execute("UPDATE recordings SET name = ?", (name,))
    assert server.http.delete("/v1/speakers", params={"name": name}).status_code == 204
    assert not store.count_recordings()


def test_openapi_document_types_every_response(server):
    document = server.http.get("/openapi.json").json()
    for operation in (operation for methods in document["paths"].values() for operation in methods.values()):
        responses = operation["responses"]
        assert responses["4XX"]["content"]["application/json"]["schema"]["$ref"].endswith("/ErrorResponse")
        for response in responses.values():
            if content := response.get("content", {}).get("application/json"):
                assert document["components"]["schemas"][content["schema"]["$ref"].rpartition("/")[2]]["properties"]
    assert document["components"]["schemas"]["Word"]["properties"]["start"]["description"] == "In seconds."


def test_embeddings_over_http_and_grpc_match_the_model(server, sentence, first_wav):
    def assert_close(actual, expected):
        np.testing.assert_allclose(actual, expected, atol=1e-4)

    def embed_over_http(kind, **content):
        return server.http.post(f"/v1/embeddings/{kind}", **content).json()["embedding"]

    def concatenate_frames(batches):
        return [row.values for batch in batches for row in batch.frames]

    model, rpc = server.model, server.rpc
    speaker, speech = model.embed_speaker(sentence.path), model.embed_speech(sentence.path)
    assert_close(embed_over_http("speaker", files={"file": first_wav}), speaker)
    assert_close(rpc.EmbedSpeaker(pb.Recording(audio=first_wav)).values, speaker)
    assert_close(embed_over_http("speech", files={"file": first_wav}), speech)
    assert_close(concatenate_frames(rpc.EmbedSpeech(pb.Recording(audio=first_wav))), speech)
    assert_close(embed_over_http("text", json={"input": "Hello."}), model.embed_text("Hello."))
    assert_close(concatenate_frames(rpc.EmbedText(pb.Text(text="Hello."))), model.embed_text("Hello."))


def test_websocket_sends_partial_results_and_a_final_result_at_a_pause(server, sentence):
    pcm = to_pcm16(soxr.resample(sentence.audio.samples, sentence.audio.rate, 48000))
    with server.connect_live("?rate=48000&written=false") as socket:
        socket.send(pcm[:144_001])  # ends in the middle of a sample
        partial = json.loads(socket.recv(120))
        assert partial["type"] == "partial" and partial["text"].startswith("please bring")
        socket.send(pcm[144_001:] + bytes(2 * 96000))
        final = next(update for update in map(json.loads, socket) if update["type"] == "final")
        assert final["text"] == " ".join(word["word"] for word in final["words"]) == sentence.text
        socket.send("end")
        assert list(socket) == [] and socket.close_code == 1000


def test_ssml_lexicon_sample_rate_and_timings_over_http_and_grpc(server, first_wav):
    text, lexicon = '<speak>Ask Zyx.<break time="1s"/>Now.</speak>', {"Zyx": "Anna"}
    expected = server.model.speak(text, sample_rate=8000, lexicon=lexicon)
    pcm, expected_words = to_pcm16(expected.samples), [(word.text, word.start, word.end) for word in expected.words]
    assert pcm != to_pcm16(server.model.speak(text, sample_rate=8000).samples)
    options = {"lexicon": lexicon, "sample_rate": 8000, "timings": "srt"}

    response = server.http.post("/v1/audio/speech", json={"input": text, "response_format": "pcm", **options})
    *deltas, done = (json.loads(line.removeprefix("data: ")) for line in response.text.split("\n\n")[:-1])
    assert b"".join(base64.b64decode(delta["audio"]) for delta in deltas) == pcm
    assert [tuple(word.values()) for delta in deltas for word in delta["words"]] == expected_words
    chunks = list(server.rpc.Speak(pb.SpeakRequest(text=text, **options)))
    assert b"".join(chunk.data for chunk in chunks) == pcm
    assert [(word.text, word.start, word.end) for chunk in chunks for word in chunk.words] == expected_words
    assert done["subtitles"] == chunks[-1].subtitles == to_srt(expected.words)

    fields = {"input": "Zyx", "lexicon": json.dumps(lexicon), "response_format": "pcm"}
    cloned = server.http.post("/v1/audio/clones", files={"sample": first_wav}, data=fields).content
    assert cloned == to_pcm16(
        server.model.speak("Zyx", io.BytesIO(first_wav), sample_rate=16000, lexicon=lexicon).samples
    )
    for format in ("mulaw", "alaw"):
        data = server.http.post("/v1/audio/speech", json={"input": text, "lexicon": lexicon, "response_format": format})
        chunks = server.rpc.Speak(pb.SpeakRequest(text=text, lexicon=lexicon, encoding={"format": format}))
        assert data.content == b"".join(chunk.data for chunk in chunks) and len(data.content) == len(expected.samples)
    assert server.http.post("/v1/audio/speech", json={"input": "Hi", "response_format": "m4a"}).content[4:8] == b"ftyp"


@pytest.mark.slow
def test_live_streams_label_speakers_at_their_end(server, first_wav, second_wav):
    pcm = to_pcm16(
        np.concatenate([read_audio(io.BytesIO(first_wav)), np.zeros(16000), read_audio(io.BytesIO(second_wav))])
    )
    with server.connect_live("?num_speakers=2") as socket:
        socket.send(pcm)
        socket.send("end")
        *updates, last = map(json.loads, socket)
    assert last["type"] == "speakers" and last["text"].startswith(WRITTEN_TEXT[:-1])
    finals = [update for update in updates if update["type"] == "final"]
    assert [word["speaker"] for word in last["words"]] == [
        f"speaker {number}" for number, final in enumerate(finals, 1) for _ in final["words"]
    ]
    *_, last = server.rpc.Listen(iter([pb.ListenRequest(pcm=pcm[:48_000], speakers=True)]))
    assert last.speakers and {word.speaker for word in last.words} == {"speaker 1"}
    with pytest.raises(grpc.RpcError, match="one channel"):
        list(server.rpc.Listen(iter([pb.ListenRequest(split_channels=True)])))


def test_encoder_and_response_format_over_grpc(server, first_wav):
    request = pb.TranscribeRequest(audio=first_wav, encoder="wav2vec2", response_format="rttm")
    assert server.rpc.Transcribe(request).document.startswith("SPEAKER recording 1 ")
    for options, message in [
        ({"encoder": "whisper-base"}, "only the encoder wav2vec2"),
        ({"decoder": "fast"}, "attention, ctc or joint"),
        ({"response_format": "xml"}, "srt, vtt, rttm"),
    ]:
        with pytest.raises(grpc.RpcError, match=message):
            server.rpc.Transcribe(pb.TranscribeRequest(audio=first_wav, **options))


def test_example_grpc_client(server):
    example = Path(__file__).parents[2] / "examples" / "grpc_client.py"
    lines = subprocess.check_output([sys.executable, example, server.grpc_address], text=True).splitlines()
    assert lines[0] == "transcript: please bring the green box to the kitchen it is behind the door"
    assert lines[1] == f"converted to {server.model.voices[1]}: another speaker"
    finals = " ".join(line for line in lines if line.startswith("final:"))
    assert "green box" in finals and finals.endswith("the door")


def test_speakers_and_streamed_speech_over_grpc(server, first_wav):
    rpc = server.rpc
    assert rpc.Enroll(pb.EnrollRequest(name="ada", recordings=[first_wav])).recordings == 1
    assert [speaker.name for speaker in rpc.ListSpeakers(pb.Empty()).speakers] == ["ada"]
    assert rpc.Identify(pb.IdentifyRequest(audio=first_wav)).name == "ada"
    transcript = rpc.Transcribe(pb.TranscribeRequest(audio=first_wav, written=True, speakers=True))
    assert transcript.text == WRITTEN_TEXT and {word.speaker for word in transcript.words} == {"ada"}
    rpc.RemoveSpeaker(pb.Name(name="ada"))
    with pytest.raises(grpc.RpcError) as error_info:
        rpc.RemoveSpeaker(pb.Name(name="ada"))
    assert error_info.value.code() == grpc.StatusCode.NOT_FOUND
    chunks = rpc.Speak(pb.SpeakRequest(text="One. Two.", voice={"sample": first_wav}, speed=1.5))
    expected_chunks = server.model.speak_pieces("One. Two.", io.BytesIO(first_wav), 1.5)
    assert [chunk.data for chunk in chunks] == list(map(to_pcm16, expected_chunks))
