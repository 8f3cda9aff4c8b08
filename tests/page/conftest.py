import os
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from serving import run_server

import joint
from joint.storage.voice_store import VoiceStore
from page.helpers import StubModel

TIMEOUT_MS = 120_000
TRACK_MICROPHONE_SCRIPT = """{
    const devices = navigator.mediaDevices, getUserMedia = devices?.getUserMedia.bind(devices);
    window.microphoneTracks = [];
    if (devices) devices.getUserMedia = async (constraints) => {
        await window.microphonePermission?.();
        const stream = await getUserMedia(constraints);
        microphoneTracks.push(...stream.getTracks());
        return stream;
    };
}"""


@pytest.fixture(scope="package")
def browser_context(sentence, tmp_path_factory):
    """Chromium with a fake microphone that plays `sentence` in a loop."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("JOINT_REQUIRE_BROWSER") else pytest.skip)("needs chromium on PATH")
    microphone_path = tmp_path_factory.mktemp("microphone") / "microphone.wav"
    joint.Audio(np.pad(sentence.audio.samples, 8000), 16000).save(microphone_path)
    flags = ["--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream", "--disable-gpu"]
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=[*flags, f"--use-file-for-fake-audio-capture={microphone_path}"]
        )
        context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
        context.set_default_timeout(TIMEOUT_MS)
        context.add_init_script(TRACK_MICROPHONE_SCRIPT)
        yield context


@pytest.fixture(scope="package")
def shared_tab(browser_context):
    """One tab for all tests, since starting a renderer process takes longer than most of them."""
    page, errors = browser_context.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
    page.on("dialog", lambda dialog: dialog.accept())
    return SimpleNamespace(page=page, errors=errors)


@pytest.fixture
def tab(shared_tab):
    """Fails the test on a script error or a content security policy violation, such as a cross-origin request."""
    shared_tab.errors.clear()
    shared_tab.page.set_viewport_size({"width": 1100, "height": 760})
    yield shared_tab.page
    shared_tab.page.unroute_all(behavior="ignoreErrors")
    assert not shared_tab.errors


@pytest.fixture(scope="package")
def shared_server(shipped, tmp_path_factory):
    store = VoiceStore(tmp_path_factory.mktemp("store") / "voices.db")
    with run_server(StubModel(shipped.runtime, store), max_megabytes=5) as server:
        yield server


@pytest.fixture
def server(shared_server):
    """A server whose `StubModel` has no recorded calls and no enrolled speakers."""
    shared_server.model.reset_state()
    return shared_server


@pytest.fixture
def page(tab, server):
    """The page of `server`, after it has loaded the voices."""
    tab.goto(server.url)
    tab.wait_for_function("() => document.querySelector('#speak-voice').options.length")
    return tab
