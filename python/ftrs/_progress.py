"""Progress output on standard error."""

import time
from typing import Self

from ._messages import write_stderr
from ._options import Options


class StatusLine:
    """A line that is redrawn in place. Leaving its context ends the line, if it was drawn."""

    def __init__(self, is_enabled: bool = True, interval: float = 0.1) -> None:
        self._is_enabled, self._interval, self._is_drawn = is_enabled, interval, False
        self._start_time = self._draw_time = time.perf_counter()

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self._start_time

    def is_due(self) -> bool:
        """Return whether the line is enabled and `interval` seconds old."""
        return self._is_enabled and time.perf_counter() - self._draw_time > self._interval

    def draw(self, text: str) -> None:
        self._draw_time, self._is_drawn = time.perf_counter(), True
        write_stderr(f"\r{text}", end="")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: object, traceback: object) -> None:
        if self._is_drawn:
            write_stderr("")


class TrainingProgress(StatusLine):
    """The trainer's progress callback, which draws fastText's progress line."""

    def __init__(self, options: Options, token_count: int, thread_count: int) -> None:
        super().__init__(options["verbose"] >= 2)
        self._shows_final_line, self._lr = options["verbose"] >= 1, options["lr"]
        self._tokens_per_thread = options["epoch"] * token_count / thread_count
        # The completed fraction, the mean loss and the elapsed seconds at the last update.
        self._state: tuple[float, float, float] | None = None

    def __call__(self, fraction: float, loss: float) -> None:
        self._state = fraction, loss, self.elapsed
        if self.is_due():
            self._draw_state(*self._state)

    def __exit__(self, error_type: object, error: object, traceback: object) -> None:
        if error is None and self._state is not None and self._shows_final_line:
            self._draw_state(*self._state)
        super().__exit__(error_type, error, traceback)

    def _draw_state(self, fraction: float, loss: float, elapsed: float) -> None:
        speed = fraction * self._tokens_per_thread / elapsed
        remaining = round(elapsed * (1 - fraction) / max(fraction, 1e-6))
        self.draw(
            f"Progress: {100 * fraction:5.1f}% words/sec/thread: {speed:7.0f} "
            f"lr: {self._lr * (1 - fraction):9.6f} avg.loss: {loss:9.6f} "
            f"ETA: {remaining // 3600:3}h{remaining // 60 % 60:2}m{remaining % 60:2}s"
        )
