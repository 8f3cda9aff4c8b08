"""Streaming transcription for the WebSocket and gRPC: audio is buffered on arrival and recognized on the job queue."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

from joint.audio.waveform import from_pcm16
from joint.decoding.options import TranscriptionOptions
from joint.serve.errors import ApiError, ShutdownError
from joint.serve.service import Service
from joint.serve.timeouts import ClientTimeoutError
from joint.tasks.diarization.diarizer import Diarizer
from joint.tasks.diarization.options import SpeakerOptions, check_speaker_options
from joint.tasks.model import Model
from joint.tasks.streaming import StreamingUpdate

_MAX_STEP_SECONDS = 5


async def transcribe_pcm_stream(
    service: Service,
    model: Model,
    chunks: AsyncIterator[bytes | None],
    send_update: Callable[[StreamingUpdate, bool], Awaitable[None]],
    sample_rate: int,
    options: TranscriptionOptions,
    speaker_options: SpeakerOptions,
) -> None:
    """Transcribe `chunks` with `model`, and pass each result to `send_update`. An exception from `chunks` cancels it.

    `chunks` yields 16-bit PCM at `sample_rate` Hz, split at any byte, and then None. The audio buffered during a
    step is fed in one call, so that a stream of small chunks stays in real time on a busy server.
    With speakers, one more result has all words with their labels, and `send_update` gets True with it.
    A read timeout or a shutdown ends the stream: the error is raised after the final results for the received audio.
    """
    queue, settings, bytes_per_second = service.queue, service.settings, 2 * sample_rate
    buffer, chunk_received, stream_ended = bytearray(), asyncio.Event(), asyncio.Event()
    end_error: ApiError | None = None

    async def run_step[T](step: Callable[[], T]) -> T:
        return await queue.run_step(step, is_live=True)

    def end_stream(error: ApiError | None) -> None:
        nonlocal end_error
        if not stream_ended.is_set():
            end_error = error
            stream_ended.set()
            chunk_received.set()

    async def end_on_shutdown() -> None:
        await queue.stopping.wait()
        end_stream(ShutdownError())

    async def read_chunks() -> AsyncIterator[bytes | None]:
        timeout = service.create_timeout("read")
        try:
            while not stream_ended.is_set():
                async with timeout.limit_wait():
                    chunk = await anext(chunks)
                timeout.record_transfer(len(chunk or b""))
                yield chunk
        except (ClientTimeoutError, ShutdownError) as error:
            end_stream(error)
        async for chunk in chunks:  # raises on a disconnect
            yield chunk

    async def buffer_chunks() -> None:
        total_bytes = 0
        async for chunk in read_chunks():
            if chunk is None:
                end_stream(None)
            elif not stream_ended.is_set():
                total_bytes += len(chunk)
                buffer.extend(chunk)
            if total_bytes > settings.max_seconds * bytes_per_second:
                raise ApiError(413, f"the stream is longer than the limit of {settings.max_seconds} s")
            if len(buffer) > settings.max_bytes:
                raise ApiError(413, f"the buffered audio is larger than the limit of {settings.max_megabytes} MB")
            chunk_received.set()

    async def recognize_buffer() -> None:
        nonlocal end_error
        recognizer = await run_step(lambda: model.recognizer(sample_rate, **options))
        if diarizer := await run_step(lambda: _create_diarizer(model, speaker_options)):
            recognizer.enable_diarization(diarizer)
        while (size := min(len(buffer) // 2 * 2, _MAX_STEP_SECONDS * bytes_per_second)) or not stream_ended.is_set():
            if not size:
                chunk_received.clear()
                await chunk_received.wait()
                continue
            if queue.is_aborted and len(buffer) > size + 1:  # a backlog must not delay the shutdown further
                end_error = ShutdownError()
                del buffer[size:]
            samples = from_pcm16(bytes(buffer[:size]))
            del buffer[:size]
            for update in await run_step(partial(recognizer.feed, samples)):
                await send_update(update, False)
        for update in await run_step(recognizer.finish):
            await send_update(update, False)
        if diarizer:
            await send_update(await run_step(recognizer.label_speakers), True)

    with queue.track_live_stream():
        async with asyncio.TaskGroup() as group:
            tasks = group.create_task(buffer_chunks()), group.create_task(end_on_shutdown())
            await recognize_buffer()
            for task in tasks:
                task.cancel()
    if end_error:
        raise end_error


def _create_diarizer(model: Model, options: SpeakerOptions) -> Diarizer | None:
    check_speaker_options(speaker_count := options["num_speakers"], options["split_channels"])
    if options["split_channels"]:
        raise ApiError(400, "a live stream has one channel: open a stream for each channel", "split_channels")
    return Diarizer(model.speaker_recognizer, speaker_count) if options["speakers"] or speaker_count else None
