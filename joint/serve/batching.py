"""Passes of Whisper's decoder that concurrent requests share. Each pass reads all weights, whatever its batch size."""

import asyncio
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from joint.decoding.asr_decoder import AsrDecoder
from joint.decoding.options import DecodingOptions
from joint.decoding.whisper.transcriber import DecodingJob, WhisperTranscriber, run_decoding_jobs
from joint.serve.job_queue import JobQueue

_MAX_JOB_COUNT = 16
_MAX_WAIT_ROUNDS = 6  # of the queue: about the steps from an upload to its first decoding job
_MAX_BATCH_SECONDS = 64.0  # with padding. Whisper small's cross-attention cache takes 4 MB a second


class DecoderBatcher:
    """Collects the jobs of the transcriptions on `queue`. A job waits only while a worker has other steps to run."""

    def __init__(self, queue: JobQueue) -> None:
        self._queue, self._request_count = queue, 0
        self._jobs: list[DecodingJob] = []

    @contextmanager
    def track_request(self) -> Iterator[None]:
        """Count a transcription whose jobs are worth waiting for. Call this on the event loop."""
        self._loop = asyncio.get_running_loop()
        self._request_count += 1
        try:
            yield
        finally:
            self._request_count -= 1

    def run_job(self, job: DecodingJob) -> None:
        """Run `job` from a step of a tracked request. An error in a batch is raised in all of its requests."""
        if self._request_count == 1:
            run_decoding_jobs([job])
        else:
            asyncio.run_coroutine_threadsafe(self._join_batch(job), self._loop).result()

    async def _join_batch(self, job: DecodingJob) -> None:
        if not self._jobs:
            self._task = asyncio.create_task(self._run_batch())
        self._jobs.append(job)
        await self._queue.suspend_step(asyncio.shield(self._task))

    async def _run_batch(self) -> None:
        for _ in range(_MAX_WAIT_ROUNDS):
            if len(self._jobs) < min(self._request_count, _MAX_JOB_COUNT):
                await self._queue.wait_for_turn()
        jobs, self._jobs = self._jobs, []
        await asyncio.gather(*(self._queue.run_step(partial(run_decoding_jobs, batch)) for batch in split_jobs(jobs)))


class RequestDecoder(AsrDecoder):
    """`base` for one request: it decodes through `batcher`, and detects only `candidate_languages`, if any."""

    def __init__(self, base: AsrDecoder, batcher: DecoderBatcher, candidate_languages: Collection[str]) -> None:
        super().__init__(base.runtime, base.decoder, base.beam)
        self._base, self._batcher, self._candidate_languages = base, batcher, candidate_languages

    def create_whisper_transcriber(self, options: DecodingOptions) -> WhisperTranscriber | None:
        """See `AsrDecoder.create_whisper_transcriber`."""
        if transcriber := self._base.create_whisper_transcriber(options):
            transcriber.run_job, transcriber.candidate_languages = self._batcher.run_job, self._candidate_languages
        return transcriber


def split_jobs(jobs: Sequence[DecodingJob]) -> list[list[DecodingJob]]:
    """Group `jobs` of similar segment lengths into batches of at most `_MAX_BATCH_SECONDS`, or of one job."""
    batches: list[list[DecodingJob]] = []
    for job in sorted(jobs, key=lambda job: job.max_seconds):
        if batches and sum(len(x.rows) for x in (*batches[-1], job)) * job.max_seconds <= _MAX_BATCH_SECONDS:
            batches[-1].append(job)
        else:
            batches.append([job])
    return batches
