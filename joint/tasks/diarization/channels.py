"""Transcription with speaker labels, of a recording's mix or of each of its channels."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import replace

from joint.audio.io import AudioSource, get_source_name, open_channels, read_blocks
from joint.errors import AudioError
from joint.tasks.diarization.crosstalk import ChannelAnalysis, ChannelMeter, mute_frames
from joint.tasks.diarization.diarizer import Diarizer, format_channel_name
from joint.tasks.diarization.turns import merge_channels
from joint.tasks.hypothesis_buffer import HypothesisBuffer
from joint.tasks.transcribe import Transcript, transcribe_blocks
from joint.text.scripts import join_words

MAX_CHANNEL_COUNT = 16


def transcribe_speakers(
    create_buffer: Callable[[], HypothesisBuffer],
    source: AudioSource,
    diarizer: Diarizer | None,
    split_channels: bool | None,
) -> Iterator[Transcript]:
    """Yield empty transcripts as progress, then one with all words of `source`, labelled by `diarizer` or by channel.

    `split_channels` transcribes each channel separately; None does so if they plainly carry different speakers.
    """
    buffers, duration = {0: create_buffer()}, 0.0  # invalid decoding options are reported before any audio is read
    with open_channels(source) as (source, channel_count):
        if split_channels and channel_count > MAX_CHANNEL_COUNT:
            message = f"split_channels takes at most {MAX_CHANNEL_COUNT} channels, not {channel_count}"
            raise AudioError(f"{get_source_name(source)}: {message}")
        channel_blocks = {0: read_blocks(source)}
        if 1 < channel_count <= MAX_CHANNEL_COUNT and (split_channels or split_channels is None):
            analysis = yield from _analyze_channels(source, channel_count)
            if analysis.active_channels and (split_channels or analysis.has_separate_speakers()):
                buffers = {channel: create_buffer() for channel in analysis.active_channels}
                channel_blocks = {
                    channel: mute_frames(read_blocks(source, channel=channel), analysis.find_crosstalk(channel))
                    for channel in buffers
                }
        for index, (channel, buffer) in enumerate(buffers.items()):
            previous_duration = duration
            for segment, words, duration in transcribe_blocks(buffer, channel_blocks[channel]):
                if diarizer and segment:
                    diarizer.add_segment(segment, words, channel)
                yield Transcript("", (), (index * previous_duration + duration) / len(buffers), buffer.language)
    yield _merge_buffers(buffers, diarizer, bool(split_channels), duration)


def _analyze_channels(source: AudioSource, channel_count: int) -> Generator[Transcript, None, ChannelAnalysis]:
    meters = [ChannelMeter() for _ in range(channel_count)]
    for channel, meter in enumerate(meters):
        for block in read_blocks(source, channel=channel):
            meter.feed(block)
            yield Transcript("", (), 0.0)
    return ChannelAnalysis(meters)


def _merge_buffers(
    buffers: dict[int, HypothesisBuffer], diarizer: Diarizer | None, use_channel_names: bool, duration: float
) -> Transcript:
    """Label and format the words of each channel's buffer, and merge them into one transcript."""
    names = diarizer.label_words(use_channel_names) if diarizer else {}
    channel_words, language_seconds = [], dict[str | None, float]()
    for channel, buffer in buffers.items():
        speakers = names.get(channel) or [format_channel_name(channel)] * len(buffer.words)
        labelled = [replace(word, speaker=speaker) for word, speaker in zip(buffer.words, speakers, strict=True)]
        channel_words.append(buffer.format_words(labelled)[1])
        seconds = sum(word.end - word.start for word in labelled)
        language_seconds[buffer.language] = language_seconds.get(buffer.language, 0.0) + seconds
    words, language = merge_channels(channel_words), max(language_seconds, key=language_seconds.__getitem__)
    return Transcript(join_words(word.text for word in words), tuple(words), duration, language)
