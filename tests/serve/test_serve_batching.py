"""Whisper's decoder in the server: passes that requests share, and options that differ within a batch."""

import io
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import openai
import pytest
from serving import encode_wav, run_server, wait_until

import joint
from joint.serve import batching

TEXTS = ("Good morning.", "Call me on Friday.", "It is 25 miles.")


@pytest.fixture(scope="module")
def whisper_model():
    return joint.load(device="cpu", encoder="whisper-base")


@pytest.fixture(scope="module")
def recordings(shipped):
    return [encode_wav(shipped.speak(text, sample_rate=16000).samples) for text in TEXTS]


def test_concurrent_requests_share_a_batch_and_keep_their_options(whisper_model, recordings, monkeypatch):
    options, job_counts, run_jobs = [{}, {"language": "de"}, {"written": False}], [], batching.run_decoding_jobs
    expected = [
        whisper_model.transcribe(io.BytesIO(data), **x).text for data, x in zip(recordings, options, strict=True)
    ]
    monkeypatch.setattr(batching, "run_decoding_jobs", lambda jobs: (job_counts.append(len(jobs)), run_jobs(jobs)))

    with run_server(whisper_model) as server, ThreadPoolExecutor(8) as pool:

        def post_recording(data, fields):
            return server.http.post("/v1/audio/transcriptions", files={"file": data}, data=fields)

        # The first step holds the only worker until every request is admitted.
        all_admitted, run_step = threading.Event(), server.queue.run_step
        monkeypatch.setattr(server.queue, "run_step", lambda step: run_step(lambda: all_admitted.wait(120) and step()))
        responses = pool.map(post_recording, [*recordings, b"not audio"], [*options, {}])
        wait_until(lambda: server.queue.active_count == 4)
        all_admitted.set()
        *responses, invalid = responses
    assert [response.json()["text"] for response in responses] == expected and invalid.status_code == 400
    assert max(job_counts) == 3


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # the client deprecates translations
def test_languages_decoder_and_translation_through_the_openai_client(whisper_model, recordings):
    with run_server(whisper_model) as server:
        audio = openai.OpenAI(base_url=f"{server.url}/v1", api_key="any", _strict_response_validation=True).audio
        options = {"model": "gpt-transcribe", "file": recordings[0]}
        assert audio.transcriptions.create(**options, languages=["de", "nl"]).languages[0].code in ("de", "nl")
        assert audio.transcriptions.create(**options, extra_body={"decoder": "ctc", "written": False}).text.islower()
        translation = audio.translations.create(**options, response_format="verbose_json", extra_body={"stream": True})
        assert (translation.language, translation.text) == ("english", TEXTS[0])


def test_jobs_are_grouped_by_length_within_the_memory_limit():
    jobs = [
        SimpleNamespace(rows=[None] * count, max_seconds=seconds) for count, seconds in [(8, 14), (1, 30), (1, 2)] * 2
    ]
    batches = [[job.max_seconds for job in batch] for batch in batching.split_jobs(jobs)]
    assert batches == [[2, 2], [14], [14], [30, 30]]
