"""Runs test code at the points where the main thread polls for signals, without timers."""

import _thread
import contextlib
import functools
import signal


@contextlib.contextmanager
def call_at_every_poll(callback):
    """Call `callback` whenever Python or the extension polls for signals, until it raises."""
    send_signal = functools.partial(_thread.interrupt_main, signal.SIGUSR1)

    class SignalOnDelete:
        # A builtin runs no bytecode, so the signal stays pending until the next poll.
        __del__ = staticmethod(send_signal)

    def handle_signal(*_):
        callback()
        # The interpreter deletes this result after the handler has returned.
        return SignalOnDelete()

    previous_handler = signal.signal(signal.SIGUSR1, handle_signal)
    try:
        send_signal()
        yield
    finally:
        signal.signal(signal.SIGUSR1, lambda *_: None)
        signal.signal(signal.SIGUSR1, previous_handler)
