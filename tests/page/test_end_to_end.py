"""The page with the shipped model."""

import base64
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect
from serving import run_server

from page.helpers import enroll_speaker

DROP_FILE_SCRIPT = """data => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([Uint8Array.fromBase64(data)], "<i>dropped.wav"));
    document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""
WATCH_HIGHLIGHTS_SCRIPT = """section => {
    window.highlighted = [];
    new MutationObserver(() => {
        const word = section.querySelector(".active")?.textContent;
        if (word && word !== highlighted.at(-1)) highlighted.push(word);
    }).observe(section, { subtree: true, attributeFilter: ["class"] });
}"""
CALL_API_SCRIPT = """async ([url, data]) => {
    const body = new FormData();
    body.append("name", "intruder");
    body.append("file", new Blob([Uint8Array.fromBase64(data)]));
    await fetch(`${url}/v1/speakers`, { method: "POST", body, mode: "no-cors" });
    const socket = new WebSocket(`${url.replace("http", "ws")}/v1/audio/live`);
    return new Promise((resolve) => (socket.onopen = socket.onerror = ({ type }) => resolve(type)));
}"""


@pytest.mark.slow
def test_transcription_speakers_conversion_and_synthesis(tab, model, sentence):
    with run_server(model) as server:
        tab.goto(server.url)
        tab.click("#convert .primary")
        expect(tab.locator("#convert .error")).to_have_text("Record or choose audio first.")
        tab.evaluate(DROP_FILE_SCRIPT, base64.b64encode(sentence.path.read_bytes()).decode())
        expect(tab.locator("#source-name")).to_have_text("<i>dropped.wav")
        expect(tab.locator("#source .word")).to_have_text(f"{sentence.text.capitalize()}.".split())
        expect(tab.locator(".error")).to_have_count(0)
        tab.locator("#source").get_by_text("kitchen").click()
        expect(tab.locator("#source .active")).to_have_text("kitchen")

        enroll_speaker(tab, "Ada")
        tab.check("#diarize")
        expect(tab.locator("#source .words b")).to_have_text(["Ada:"])
        tab.click("#identify")
        expect(tab.locator("#identity")).to_contain_text("This is Ada")

        tab.select_option("#convert-voice", label=model.voices[1])
        tab.click("#convert .primary")
        expect(tab.locator("#convert .words")).to_contain_text("green box")

        tab.locator("#speak").evaluate(WATCH_HIGHLIGHTS_SCRIPT)
        tab.click("#speak .primary")
        tab.wait_for_function("() => document.querySelector('#speak audio').ended")
        words, highlighted = tab.locator("#speak .word").all_inner_texts(), tab.evaluate("highlighted")
        assert " ".join(words) == tab.input_value("#text")
        assert len(highlighted) > 2 and highlighted == [word for word in words if word in highlighted]

        tab.select_option("#speak-voice", label="the recording")
        tab.fill("#text", "Good morning.")
        tab.click("#speak .primary")
        expect(tab.locator("#speak .words")).to_contain_text("Good morning")
        tab.click("#speak .reuse")
        expect(tab.locator("#source .player .words")).to_contain_text("Good morning")


@pytest.mark.slow
def test_recording_shows_the_live_transcript(tab, model):
    with run_server(model) as server:
        tab.goto(server.url)
        tab.click("#record")
        expect(tab.locator("#live-transcript")).to_contain_text("kitchen")
        tab.click("#record")
        expect(tab.locator("#source .player .words")).to_contain_text("kitchen")


def test_cross_origin_page_cannot_call_the_api(tab, server, sentence, tmp_path):
    arguments, store = [server.url, base64.b64encode(sentence.path.read_bytes()).decode()], server.model.store
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as other_server:
        threading.Thread(target=other_server.serve_forever, daemon=True).start()
        tab.goto(f"http://127.0.0.1:{other_server.server_port}")
        other_server.shutdown()
        assert tab.evaluate(CALL_API_SCRIPT, arguments) == "error" and not store.count_recordings()
    tab.goto(server.url)
    assert tab.evaluate(CALL_API_SCRIPT, arguments) == "open" and store.count_recordings()
