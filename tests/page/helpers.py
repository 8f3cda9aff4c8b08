"""A model with fixed outputs, and user actions on the page."""

import numpy as np
from playwright.sync_api import expect
from serving import encode_wav

import joint
from joint.audio.io import read_audio
from joint.decoding.ctc import TimedWord
from joint.tasks.synthesis.speech import Speech
from joint.tasks.transcribe import Transcript
from joint.text.scripts import join_words

DIALOGUE = (
    TimedWord("Good", 0.1, 0.3, speaker="Ada"),
    TimedWord("morning.", 0.3, 0.6, speaker="Ada"),
    TimedWord("<i>Hello.", 0.7, 0.9, speaker="speaker 1"),
)


def create_tone(frequency_hz=2000):
    """Return 1 s of a sine wave."""
    return (0.3 * np.sin(2 * np.pi * frequency_hz * np.arange(16000) / 16000)).astype(np.float32)


class StubModel(joint.Model):
    """Decodes its inputs and recognizes speakers, but returns fixed `words` and audio. `calls` has the arguments."""

    languages = ("de", "en")

    def reset_state(self):
        self.words, self.calls = DIALOGUE, {"transcribe": [], "speak": [], "convert": []}
        for name in self.store.count_recordings():
            self.store.remove_speaker(name)

    def transcribe_pieces(self, audio, **options):
        duration = len(read_audio(audio)) / 16000
        self.calls["transcribe"].append(options)
        words = [word if options["speakers"] else TimedWord(word.text, word.start, word.end) for word in self.words]
        yield Transcript(join_words(word.text for word in words), tuple(words), duration)

    def speak_timed_pieces(self, text, voice, speed, pitch, sample_rate, **_):
        self.calls["speak"].append({"voice": voice, "pitch": pitch})
        yield Speech(create_tone(), sample_rate, words=DIALOGUE)

    def convert_pieces(self, audio, voice, pitch, **_):
        self.calls["convert"].append({"voice": voice, "pitch": pitch})
        yield create_tone()


def choose_file(page, name="tone.wav", data=None):
    """Choose a file as the recording, without waiting for it to open. By default it holds a tone."""
    buffer = encode_wav(create_tone()) if data is None else data
    page.set_input_files("#file", {"name": name, "mimeType": "application/octet-stream", "buffer": buffer})


def open_recording(page, name="tone.wav", data=None):
    """Choose a file as the recording, and wait for its transcript."""
    choose_file(page, name, data)
    expect(page.locator("#source-name")).to_have_text(name)
    expect(page.locator("#source .word").first).to_be_visible()


def enroll_speaker(page, name):
    page.fill("#name", name)
    page.click("#enroll")
    expect(page.locator("#store-status")).to_contain_text(f"Enrolled {name}.")


def hold_request(page, url_pattern, trigger):
    """Call `trigger`, and return the route of the next request to `url_pattern`, which waits for `continue_`."""
    routes = []
    page.route(url_pattern, lambda route: routes.append(route), times=1)
    with page.expect_request(url_pattern):
        trigger()
    while not routes:
        page.wait_for_timeout(10)
    return routes[0]


def download_by_keyboard(page, button):
    """Press Enter on `button`, and return the name and the bytes of the download."""
    with page.expect_download() as download:
        button.press("Enter")
    return download.value.suggested_filename, download.value.path().read_bytes()


def get_button(page, section, name):
    return page.locator(section).get_by_role("button", name=name, exact=True)
