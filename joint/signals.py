"""Signal handling that lets `finally` blocks remove partial files."""

import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

SignalHandler = Callable[[int, FrameType | None], object] | signal.Handlers

HANGUP_SIGNALS = [signum for signum in signal.Signals if signum.name == "SIGHUP"]  # Windows has none
_TERMINATION_SIGNALS = [signal.SIGTERM, *HANGUP_SIGNALS]


@contextmanager
def handle_signals(signums: Iterable[int], handler: SignalHandler) -> Iterator[None]:
    """Install `handler` for the block, if on the main thread. An ignored signal (nohup) stays ignored."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for signum in signums:
                if (previous_handler := signal.getsignal(signum)) not in (signal.SIG_IGN, None):
                    stack.callback(signal.signal, signum, previous_handler)
                    signal.signal(signum, handler)
        yield


@contextmanager
def unwind_on_termination() -> Iterator[None]:
    """On SIGTERM or SIGHUP, unwind the block with `SystemExit`, then deliver the signal again."""
    received: list[int] = []

    def raise_exit(signum: int, frame: FrameType | None) -> None:
        received.append(signum)
        if len(received) == 1 or sys.exception() is None:  # a repeated signal must not abort the cleanup
            raise SystemExit(128 + signum)

    with _redeliver_signals(received), handle_signals(_TERMINATION_SIGNALS, raise_exit):
        yield


@contextmanager
def defer_signals() -> Iterator[None]:
    """Deliver SIGINT, SIGTERM and SIGHUP only after the block."""
    received: list[int] = []
    signums = [signal.SIGINT, *_TERMINATION_SIGNALS]
    with _redeliver_signals(received), handle_signals(signums, lambda signum, _: received.append(signum)):
        yield


@contextmanager
def propagate_interrupts() -> Iterator[None]:
    """After the block, raise a `KeyboardInterrupt` or `SystemExit` that a C library's callback discarded.

    A signal handler raises in whichever Python code runs next, such as the `read` method that PyAV calls.
    This is much faster than `defer_signals`, and it does not delay a signal during a blocking read.
    """
    if threading.current_thread() is not threading.main_thread():  # handlers run only on the main thread
        yield
        return
    previous_hook = sys.unraisablehook
    interrupts: list[BaseException] = []

    def record_interrupt(event: "sys.UnraisableHookArgs") -> None:
        if isinstance(event.exc_value, KeyboardInterrupt | SystemExit):
            interrupts.append(event.exc_value)
        else:
            previous_hook(event)

    try:
        sys.unraisablehook = record_interrupt
        yield
    finally:
        sys.unraisablehook = previous_hook
        if interrupts:
            raise interrupts[0]


@contextmanager
def _redeliver_signals(received: list[int]) -> Iterator[None]:
    try:
        yield
    finally:
        if received:
            signal.raise_signal(received[0])
