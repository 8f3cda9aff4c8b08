"""Opening a recording, and its transcript: options, playback, seeking and exports."""

import io

import av
import numpy as np
import pytest
from media_files import encode_media
from playwright.sync_api import expect
from serving import encode_wav

from joint.decoding.ctc import TimedWord
from joint.tasks.subtitles import to_srt, to_vtt
from page.helpers import (
    DIALOGUE,
    choose_file,
    create_tone,
    download_by_keyboard,
    get_button,
    hold_request,
    open_recording,
)

BRIGHTEST_ROW_SCRIPT = """canvas => {
    const { data } = canvas.getContext("2d").getImageData(canvas.width / 2, 0, 1, canvas.height);
    const greens = data.filter((_, index) => index % 4 == 1);
    return greens.indexOf(Math.max(...greens)) / canvas.height;
}"""
IS_INSIDE_BOX_SCRIPT = """word => {
    const box = word.closest(".words").getBoundingClientRect(), { top, bottom } = word.getBoundingClientRect();
    return top >= box.top && bottom <= box.bottom;
}"""


def encode_tone(container_format, codec):
    file = io.BytesIO()
    with av.open(file, "w", container_format) as container:
        stream = container.add_stream(codec, rate=16000, layout="mono", bit_rate=32_000)
        frame = av.AudioFrame.from_ndarray(create_tone()[None], "flt", "mono")
        frame.sample_rate, frame.pts = 16000, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def assert_tone_plays(page):
    audio = page.locator("#source audio")
    audio.evaluate("audio => audio.play().then(() => audio.pause())")
    assert audio.evaluate("audio => audio.duration") == pytest.approx(1, abs=0.1)
    assert page.locator("#source canvas").evaluate(BRIGHTEST_ROW_SCRIPT) == pytest.approx(0.75, abs=0.01)


def test_exports_by_keyboard_have_one_line_per_turn_and_need_one_transcription(page, server):
    page.check("#diarize")
    open_recording(page, "team call.v2.wav")
    text = "Ada: Good morning.\nspeaker 1: <i>Hello."
    assert page.locator("#source .words p").all_inner_texts() == text.split("\n")

    page.locator("#source .player .words").press("Tab")
    expect(get_button(page, "#source", "Copy")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#source .copy-status")).to_have_text("Copied.")
    assert page.evaluate("navigator.clipboard.readText()") == text
    for suffix, expected in {"txt": f"{text}\n", "srt": to_srt(DIALOGUE), "vtt": to_vtt(DIALOGUE)}.items():
        download = download_by_keyboard(page, get_button(page, "#source", suffix.upper()))
        assert download == (f"team call.v2.{suffix}", expected.encode())
    download = download_by_keyboard(page, get_button(page, "#source", "Download audio"))
    assert download == ("team call.v2.wav", encode_wav(create_tone()))
    assert len(server.model.calls["transcribe"]) == 1


@pytest.mark.slow
def test_chinese_is_shown_without_spaces_and_copied_without_the_clipboard_api(page, server):
    server.model.words = [TimedWord(text, index / 5, index / 5 + 0.1) for index, text in enumerate([*"你好", "A", "B"])]
    page.evaluate("window.clipboard = navigator.clipboard; delete Navigator.prototype.clipboard")  # as on plain HTTP
    open_recording(page)
    assert page.locator("#source .player .words").inner_text() == "你好A B"
    get_button(page, "#source", "Copy").click()
    assert page.evaluate("clipboard.readText()") == "你好A B"


def test_transcript_scrolls_to_the_playing_word_and_the_page_does_not(page, server):
    server.model.words = [TimedWord(f"word{index}", 0.4 * index, 0.4 * index + 0.4) for index in range(300)]
    open_recording(page, "long.flac", encode_media("flac", np.zeros(120 * 16000, np.float32), rate=16000))
    audio, page_offset = page.locator("#source audio"), page.evaluate("scrollY")
    assert not page.locator("#source .word").nth(250).evaluate(IS_INSIDE_BOX_SCRIPT)
    audio.evaluate("audio => { audio.currentTime = 100; audio.playbackRate = 16; return audio.play(); }")
    page.wait_for_function("() => document.querySelector('#source audio').ended")
    assert page.locator("#source .word").last.evaluate(IS_INSIDE_BOX_SCRIPT)
    audio.evaluate("audio => { audio.currentTime = 4.1; }")
    expect(page.locator("#source .active")).to_have_text("word10")
    assert page.locator("#source .active").evaluate(IS_INSIDE_BOX_SCRIPT) and page.evaluate("scrollY") == page_offset


@pytest.mark.slow
def test_arrow_keys_seek_through_overlapping_and_zero_length_words(page, server):
    spans = {"a": (0.1, 0.2), "b": (0.3, 0.3), "c": (0.3, 0.5), "d": (0.25, 0.6), "e": (0.7, 0.9)}
    server.model.words = [TimedWord(text, *span) for text, span in spans.items()]
    open_recording(page)
    audio = page.locator("#source audio")
    page.locator("#source .player .words").focus()
    steps = [*(("ArrowRight", text) for text in "abcdee"), ("ArrowLeft", "d"), ("End", "e"), ("Home", "a")]
    for key, text in steps:
        page.keyboard.press(key)
        expect(page.locator("#source .active")).to_have_text(text)
        assert audio.evaluate("audio => audio.currentTime") == pytest.approx(spans[text][0], abs=0.02)
    page.keyboard.press("Space")
    page.wait_for_function("() => document.querySelector('#source audio').played.length")


def test_aiff_and_wma_play_and_an_invalid_file_keeps_the_recording(page, server):
    for name, data in {"a.aiff": encode_tone("aiff", "pcm_s16be"), "a.wma": encode_tone("asf", "wmav2")}.items():
        open_recording(page, name, data)
        assert_tone_plays(page)
    invalid_files = {
        "notes.txt": (b"some text", "not audio"),
        "empty.wav": (b"", "empty"),
        "video.mkv": (encode_media("mkv", video=True), "audio"),
        "large.wav": (bytes(5_000_001), "limit of 5 MB"),
    }
    for name, (data, cause) in invalid_files.items():
        choose_file(page, name, data)
        expect(page.locator("#input-status .error")).to_contain_text(name)
        expect(page.locator("#input-status .error")).to_contain_text(cause)
    expect(page.locator("#source-name")).to_have_text("a.wma")
    expect(page.locator("#source .word")).to_have_count(len(DIALOGUE))
    assert_tone_plays(page)


@pytest.mark.slow
def test_long_recording_plays_without_being_decoded_in_the_browser(page, tmp_path):
    path = tmp_path / "long.flac"
    path.write_bytes(encode_media("flac", np.zeros(901 * 16000, np.float32), rate=16000))
    open_recording(page)
    page.route("**/page/audio", lambda route: route.abort())
    page.set_input_files("#file", path)
    page.wait_for_function("() => document.querySelector('#source audio').duration === 901")
    expect(page.locator("#source canvas")).to_be_hidden()


@pytest.mark.slow
def test_conversion_waits_for_the_file_that_is_being_opened(page, server):
    open_recording(page, "old.wav")
    route = hold_request(page, "**/page/audio", lambda: choose_file(page, "new.aiff", encode_tone("aiff", "pcm_s16be")))
    page.click("#convert .primary")
    route.continue_()
    name, _ = download_by_keyboard(page, get_button(page, "#convert", "Download audio"))
    assert name == f"new-{server.model.voices[0]}.wav"


def test_language_hotwords_and_speaker_count_reach_the_model(tab, server):
    settings = server.http.get("/v1/page/settings").json() | {"supports_hotwords": True}
    tab.route("**/page/settings", lambda route: route.fulfill(json=settings))
    tab.goto(server.url)
    expect(tab.locator("#language option")).to_have_text(["Detect", "English", "German"])
    tab.select_option("#language", label="German")
    open_recording(tab)
    tab.fill("#hotwords", "Okafor,Ngozi")
    tab.click("#convert .primary", delay=50)  # leaving the field must not move the button during the click
    expect(tab.locator("#convert .player")).to_be_visible()
    tab.fill("#speaker-count", "2")
    tab.keyboard.press("Enter")
    expect(tab.locator("#source .words b")).to_have_count(2)
    expected = {"language": "de", "hotwords": ["Okafor", "Ngozi"], "num_speakers": 2, "speakers": True}
    assert any(expected.items() <= options.items() for options in server.model.calls["transcribe"])

    tab.fill("#speaker-count", "1.5")
    tab.keyboard.press("Enter")
    expect(tab.locator("#source .error")).to_contain_text("integer from 1 to 100")


@pytest.mark.slow
def test_silent_and_damaged_recordings_are_reported(page, server):
    expect(page.locator("#hotwords")).to_be_disabled()
    server.model.words = []
    choose_file(page, data=encode_wav(create_tone())[:20_000])
    expect(page.locator("#transcription-status")).to_contain_text("truncated")
    expect(page.locator("#transcription-status")).to_contain_text("No speech detected.")
    expect(get_button(page, "#source", "SRT")).to_be_hidden()
