"""The microphone, and recovery from failures of the server, the microphone and the API key."""

import re

import pytest
import serving
from playwright.sync_api import expect
from serving import run_server

from joint.serve.settings import ServerSettings
from page.helpers import DIALOGUE, choose_file, get_button, open_recording

API_KEY = "open(sesame),+1"
TRACK_STATES_SCRIPT = "microphoneTracks.map((track) => track.readyState)"


def start_recording(page):
    """Press Record by keyboard, and wait until the page has captured audio."""
    with page.expect_websocket() as socket:
        page.press("#record", "Enter")
    socket.value.wait_for_event("framesent")


def test_record_keeps_the_focus_and_choosing_a_file_stops_the_microphone(page):
    start_recording(page)
    expect(get_button(page, "#source", "Stop")).to_be_focused()
    assert page.evaluate(TRACK_STATES_SCRIPT) == ["live"]
    open_recording(page)
    assert page.evaluate(TRACK_STATES_SCRIPT) == ["ended"]
    expect(get_button(page, "#source", "Record")).to_be_focused()

    start_recording(page)
    choose_file(page, "notes.txt", b"some text")
    expect(page.locator("#input-status .error")).to_contain_text("not audio")
    expect(page.locator("#source-name")).to_have_text(re.compile(r"recording(-\d+){6}\.wav"))
    assert page.evaluate(TRACK_STATES_SCRIPT) == ["ended", "ended"]


@pytest.mark.slow
def test_microphone_granted_after_a_file_was_chosen_is_released(page):
    page.evaluate("() => { window.microphonePermission = () => new Promise((resolve) => (window.grant = resolve)); }")
    page.click("#record")
    page.wait_for_function("() => Boolean(window.grant)")
    open_recording(page)
    page.evaluate("grant()")
    page.wait_for_function("() => microphoneTracks[0]?.readyState === 'ended'")
    expect(page.locator("#record")).to_have_text("Record")


def test_denied_microphone_is_explained_and_can_be_retried(page):
    page.evaluate(
        "() => { window.microphonePermission = () => Promise.reject(new DOMException('', 'NotAllowedError')); }"
    )
    page.click("#record")
    expect(page.locator("#source .error:visible")).to_contain_text("Microphone access was denied")
    page.evaluate("delete window.microphonePermission")
    get_button(page, "#source", "Retry").click()
    expect(page.locator("#record")).to_have_text("Stop")
    expect(page.locator("#input-status p")).to_have_text("Recording…")
    page.click("#record")


def test_stopped_server_is_explained_and_the_recording_is_transcribed_on_retry(tab, server, monkeypatch):
    with run_server(server.model) as first_server:
        tab.goto(first_server.url)
        start_recording(tab)
    expect(tab.locator("#live-transcript .error")).to_contain_text("Recording continues.")
    tab.click("#record")
    expect(tab.locator("#transcription-status .error")).to_contain_text(f"server at 127.0.0.1:{first_server.port}")
    monkeypatch.setattr(
        serving, "ServerSettings", lambda **fields: ServerSettings(**fields | {"port": first_server.port})
    )
    with run_server(server.model):
        get_button(tab, "#source", "Retry").click()
        expect(tab.locator("#source .word")).to_have_count(len(DIALOGUE))
        expect(tab.locator(".error:visible")).to_have_count(0)


@pytest.mark.slow
def test_proxy_error_and_truncated_response_can_be_retried(page):
    page.route("**/page/transcripts", lambda route: route.fulfill(status=502, body="<html>"), times=1)
    choose_file(page)
    expect(page.locator("#source .error")).to_contain_text("HTTP 502")
    page.route("**/page/transcripts", lambda route: route.fulfill(body='data: {"type": "do'), times=1)
    get_button(page, "#source", "Retry").click()
    expect(page.locator("#source .error")).to_contain_text("before the response was complete")
    get_button(page, "#source", "Retry").click()
    expect(page.locator("#source .word")).to_have_count(len(DIALOGUE))


def test_late_api_key_retries_the_failed_requests(tab, server):
    with run_server(server.model, api_key=API_KEY) as locked_server:
        tab.goto(locked_server.url)
        expect(tab.locator("#key")).to_be_focused()
        choose_file(tab)
        tab.click("#speak .primary")
        expect(tab.locator(".error")).to_have_text(["Enter the API key first."] * 2)
        for wrong_key in ("wrong", "ключ"):
            tab.fill("#key", wrong_key)
            with tab.expect_response("**/page/settings"):
                tab.keyboard.press("Enter")
            expect(tab.locator("#connection-status .error")).to_have_text("The API key is wrong.")
        tab.fill("#key", API_KEY)
        tab.keyboard.press("Enter")
        expect(tab.locator(".word")).to_have_count(2 * len(DIALOGUE))
        expect(tab.locator(".error")).to_have_count(0)
        expect(tab.locator("#auth")).to_be_hidden()
        start_recording(tab)
        tab.click("#record")
