"""Voice selection and enrolled speakers, and the results that depend on them."""

import pytest
from playwright.sync_api import expect

from page.helpers import download_by_keyboard, enroll_speaker, get_button, hold_request, open_recording

OVERLAPS_SCRIPT = """() => {
    const selector = "button, input, select, textarea, audio, h2, #enrolled b, #identity, .hint";
    const boxes = [...document.querySelectorAll(selector)].filter((node) => node.checkVisibility() && node.offsetHeight)
        .map((node) => [node, node.getBoundingClientRect()]);
    const overlaps = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
    const isOutside = (node, box) => box.right > node.closest("section").getBoundingClientRect().right;
    return boxes
        .filter(([node, a]) => isOutside(node, a) || boxes.some(([other, b]) => other != node && overlaps(a, b)))
        .map(([node]) => node.outerHTML);
}"""


@pytest.fixture
def speech_page(page, sentence):
    """The page with `sentence` as its recording."""
    open_recording(page, "sentence.wav", sentence.path.read_bytes())
    return page


def test_speak_and_convert_with_a_sample_and_a_fractional_pitch(page, server, sentence):
    open_recording(page, "my memo.wav")
    page.fill("#text", "Don't forget: the 25 roses/tulips arrive on Friday morning.")
    expected_voice = server.model.resolve_voice(sentence.path)
    file_names = {"speak": "Dont-forget-the-25-roses-tulips-arrive-sentence.wav", "convert": "my-memo-sentence.wav"}
    for section, file_name in file_names.items():
        with page.expect_file_chooser() as chooser:
            get_button(page, f"#{section}", "Choose a sample").press("Enter")
        chooser.value.set_files(sentence.path)
        page.fill(f"#{section} .pitch", "-1.25")
        page.click(f"#{section} .primary")
        name, data = download_by_keyboard(page, get_button(page, f"#{section}", "Download audio"))
        [call] = server.model.calls[section]
        assert name == file_name and data.startswith(b"RIFF") and call["pitch"] == -1.25
        assert call["voice"].speaker_embedding == pytest.approx(expected_voice.speaker_embedding, abs=1e-4)


def test_each_voice_has_a_description(page, server):
    descriptions = set()
    for name in server.model.voices:
        page.select_option("#speak-voice", label=name)
        descriptions.add(page.locator("#speak-voice-description").inner_text())
    assert "" not in descriptions and len(descriptions) > 1


def test_identification_of_a_replaced_recording_is_discarded(speech_page):
    page = speech_page
    enroll_speaker(page, "Ada")
    route = hold_request(page, "**/speakers/identify", lambda: page.click("#identify"))
    with page.expect_event("requestfailed", lambda request: request == route.request):
        open_recording(page)
        route.fulfill(json={"name": "Ada", "score": 1.0})
    expect(page.locator("#identity")).to_be_empty()
    expect(page.locator("#identity-status p")).to_be_empty()


def test_enrollment_removal_and_a_new_file_clear_dependent_results(speech_page, server, sentence):
    page, identity, conversion = speech_page, speech_page.locator("#identity"), speech_page.locator("#convert .player")

    def compute_results():
        page.click("#identify")
        page.click("#convert .primary")
        expect(identity).to_contain_text("This is")
        expect(page.locator("#convert .word").first).to_be_visible()

    enroll_speaker(page, "Ada")
    page.select_option("#convert-voice", label="Ada")
    compute_results()
    enroll_speaker(page, "<b>Bo</b>")
    expect(identity).to_be_empty()
    expect(conversion).to_be_visible()

    compute_results()
    page.check("#diarize")
    expect(page.locator("#source .words b").first).to_have_text("Ada:")
    server.model.words = server.model.words[2:]
    get_button(page, "#speakers", "Remove Ada").click()
    expect(identity).to_be_empty()
    expect(conversion).to_be_hidden()
    expect(page.locator("#source .words b")).to_have_text(["speaker 1:"])
    expect(page.locator("#enrolled b")).to_have_text(["<b>Bo</b>"])

    compute_results()
    open_recording(page)
    expect(identity).to_be_empty()
    expect(conversion).to_be_hidden()
    expect(page.locator("#convert [role=status]")).to_be_empty()


def test_identify_during_enrollment_lists_and_finds_the_speaker(speech_page, server):
    page = speech_page
    page.fill("#name", "Ada")
    route = hold_request(page, "**/v1/speakers", lambda: page.dblclick("#enroll"))
    page.click("#identify")
    route.continue_()
    expect(page.locator("#identity")).to_contain_text("This is Ada")
    expect(page.locator("#enrolled b")).to_have_text(["Ada"])
    assert server.model.store.count_recordings() == {"Ada": 1}


def test_built_in_and_dot_names_are_refused(speech_page, server):
    page = speech_page
    for name in (server.model.voices[0], "..", "."):
        page.fill("#name", name)
        with page.expect_response(lambda response: response.request.method == "POST") as response:
            page.click("#enroll")
        expect(page.locator("#store-status .error")).to_have_text(response.value.json()["error"]["message"])
        expect(page.locator("#name")).to_have_value(name)
    assert not server.model.store.count_recordings()


@pytest.mark.slow
def test_removal_by_keyboard_keeps_the_focus(speech_page):
    page, names = speech_page, ["a/../b", "c?d#e+f", "identify"]
    for name in names:
        enroll_speaker(page, name)
    get_button(page, "#speakers", f"Remove {names[1]}").press("Enter")
    for name in (names[2], names[0]):
        expect(get_button(page, "#speakers", f"Remove {name}")).to_be_focused()
        page.keyboard.press("Enter")
    expect(page.locator("#name")).to_be_focused()
    expect(page.locator("#enrolled li")).to_have_count(0)


def test_controls_do_not_overlap_at_phone_widths(speech_page):
    page = speech_page
    enroll_speaker(page, "Wolfeschlegelsteinhausenbergerdorff" * 2)
    page.click("#identify")
    expect(page.locator("#identity")).to_contain_text("This is")
    for width in (320, 360, 375, 390, 412):
        page.set_viewport_size({"width": width, "height": 740})
        assert page.evaluate(OVERLAPS_SCRIPT) == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width
