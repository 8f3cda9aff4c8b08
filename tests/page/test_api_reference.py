"""The API reference at /docs."""

import inspect
import json
import re

import pytest
from playwright.sync_api import expect
from serving import encode_wav

from joint.serve.http.routes import transcribe_live
from page.helpers import create_tone

RESPONSE_FIELDS = "h3:has-text('Response') ~ dl dt"


@pytest.fixture
def docs_page(tab, server):
    tab.goto(f"{server.url}/docs")
    expect(tab.locator("nav a").last).to_have_text("Errors")
    return tab


def find_section(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title, exact=True))


def collect_keys(value):
    """Return the keys of the JSON `value` at every depth."""
    if isinstance(value, dict):
        return {*value, *collect_keys([*value.values()])}
    return {key for item in value for key in collect_keys(item)} if isinstance(value, list) else set()


def test_fields_of_actual_responses_and_errors_are_listed(docs_page, server):
    files = {"file": encode_wav(create_tone())}
    form = {"response_format": "verbose_json", "timestamp_granularities[]": ["word", "segment"]}
    responses = {
        "POST /v1/audio/transcriptions": server.http.post("/v1/audio/transcriptions", data=form, files=files),
        **{f"GET {path}": server.http.get(path) for path in ("/v1/audio/voices", "/v1/models", "/health")},
    }
    for title, response in responses.items():
        listed_fields = find_section(docs_page, title).locator(RESPONSE_FIELDS).all_inner_texts()
        assert response.is_success and collect_keys(response.json()) <= set(listed_fields)
    error = server.http.post("/v1/audio/speech", json={})
    assert {*collect_keys(error.json()), str(error.status_code)} <= {*docs_page.locator("#errors dt").all_inner_texts()}
    expect(find_section(docs_page, "POST /v1/audio/speech")).to_contain_text(re.compile(r'"mp3" \| "opus".*audio/mpeg'))

    routes = [
        f"{method.upper()} {path}"
        for path, methods in server.http.get("/openapi.json").json()["paths"].items()
        for method in methods
    ]
    assert docs_page.locator("nav a").all_inner_texts() == [*routes, "WebSocket /v1/audio/live", "Errors"]
    assert docs_page.locator("section:not(:has(h3))").count() == 0
    assert "undefined" not in docs_page.locator("main").inner_text()


@pytest.mark.slow
def test_websocket_section_matches_the_route(docs_page, server, sentence):
    parameters = inspect.signature(transcribe_live).parameters.keys() - {"service", "socket"}
    assert set(docs_page.locator("#live-parameters dt").all_inner_texts()) == parameters
    with server.connect_live() as socket:
        socket.send(encode_wav(sentence.audio.samples[:20_000])[44:])
        socket.send("end")
        messages = [json.loads(message) for message in socket]
    assert set(docs_page.locator("#live-fields dt").all_inner_texts()) == collect_keys(messages)


def test_phone_layout_has_no_overflow_or_split_field_names(docs_page):
    docs_page.set_viewport_size({"width": 320, "height": 740})
    assert docs_page.evaluate("document.documentElement.scrollWidth") <= 320
    assert docs_page.locator("dt code").evaluate_all(
        "nodes => nodes.every((node) => node.getClientRects().length == 1)"
    )
    docs_page.get_by_role("link", name="Errors").click()
    expect(docs_page.locator("#errors h2")).to_be_in_viewport()
