"""Ctrl-C and SIGTERM, kept away from the moments when weights and logs disagree."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any


@dataclass
class _Hold:
    received: bool = False

    def __call__(self, number: int, frame: object) -> None:
        if self.received:
            raise KeyboardInterrupt
        self.received = True


@contextmanager
def _handling(handler: Callable[..., Any]) -> Iterator[None]:
    in_main = threading.current_thread() is threading.main_thread()  # no other thread may set handlers
    before = {number: signal.signal(number, handler) for number in (signal.SIGINT, signal.SIGTERM) if in_main}
    try:
        yield
    finally:
        for number, old in before.items():
            signal.signal(number, signal.SIG_DFL if old is None else old)


def terminate_as_interrupt() -> AbstractContextManager[None]:
    return _handling(signal.default_int_handler)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """A signal becomes a KeyboardInterrupt when the outermost such block ends. A second one does not wait."""
    hold, outer = _Hold(), signal.getsignal(signal.SIGINT)
    with _handling(outer if isinstance(outer, _Hold) else hold):
        yield
    if hold.received:
        raise KeyboardInterrupt
