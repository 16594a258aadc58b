"""Ctrl-C and SIGTERM, kept away from the moments when weights and logs disagree."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any


@contextmanager
def _handling(signals: Sequence[signal.Signals], handler: Callable[..., Any]) -> Iterator[None]:
    in_main = threading.current_thread() is threading.main_thread()  # no other thread may set handlers
    before = {number: signal.signal(number, handler) for number in signals if in_main}
    try:
        yield
    finally:
        for number, old in before.items():
            signal.signal(number, old)


def terminate_as_interrupt() -> AbstractContextManager[None]:
    return _handling([signal.SIGTERM], signal.default_int_handler)


@contextmanager
def uninterrupted(on_signal: Callable[..., None]) -> Iterator[None]:
    """A signal waits for the block to end, and then for `on_signal`. A second one does not wait."""
    received: list[int] = []

    def hold(number: int, frame: object) -> None:
        if received:
            raise KeyboardInterrupt
        received.append(number)

    with _handling([signal.SIGINT, signal.SIGTERM], hold):
        yield
    if received:
        on_signal()
        raise KeyboardInterrupt
