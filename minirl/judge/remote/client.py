"""HTTP to the judge's server, with time-outs and retries."""

import json
import random
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

import httpx

from minirl.errors import InputError
from minirl.judge.address import KEY_VARIABLE, api_key, is_loopback
from minirl.model.hub import one_line

FIRST_WAIT = 1.0  # seconds, doubled at each retry
LONGEST_WAIT = 120.0  # a server that asks for more is out
LARGEST_REPLY = 32 * 2**20
QUOTED = 300  # characters of an error

Result = TypeVar("Result")


class JudgeOutage(ConnectionError):
    """The judge has stopped answering, or will not let us in. Going on would only leave every episode unscored."""


@dataclass(frozen=True)
class Response:
    status: int  # 0: no whole answer came
    body: Any = None  # the JSON of a 200
    problem: str = ""
    retry_after: float | None = None

    @property
    def worth_retrying(self) -> bool:
        return self.status in (0, 408, 409, 429) or self.status >= 500


class Client:
    def __init__(
        self,
        url: str,
        concurrency: int,
        timeout: float,
        retries: int,
        called: str = "--judge-url",
        key_variable: str = KEY_VARIABLE,
    ) -> None:
        """`called` is the URL's name in a message."""
        try:
            address = httpx.URL(url)
        except httpx.InvalidURL as error:
            raise InputError(f"{called} is not an address such as http://localhost:8000.") from error
        if address.userinfo or address.query:
            raise InputError(f"{called} is saved and printed, so it may hold no secret. Set {key_variable}.")
        if address.scheme not in ("http", "https") or not address.host:
            raise InputError(f'{called} is "{url}", but must be an address such as http://localhost:8000.')
        path = address.path.rstrip("/").removesuffix("/chat/completions")
        versioned = any(part[:1] == "v" and part[1:2].isdigit() for part in path.split("/"))  # /v1, /v1beta/openai
        self.base = address.copy_with(path=path + ("/" if versioned else "/v1/"))
        self.local, self.timeout, self.retries = is_loopback(address.host), timeout, retries
        self._key = api_key(key_variable)
        self._jitter = random.Random()  # the global generator belongs to the game
        self._http = httpx.Client(
            base_url=self.base,
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=timeout,
            limits=httpx.Limits(max_connections=concurrency, max_keepalive_connections=concurrency),
            trust_env=not self.local,  # a proxy would carry the questions off the machine
        )

    def warn_if_leaving(self) -> None:
        if not self.local:
            plain = ", unencrypted" if self.base.scheme == "http" else ""
            warnings.warn(f"Notes are about to leave this machine for {self.base.host}{plain}.", stacklevel=3)

    def request(self, path: str, body: Any = None, give_up: threading.Event | None = None) -> Response:
        """POST, or with no body GET. Retries until there is an answer, the retries run out, or `give_up` is set."""
        for attempt in range(self.retries + 1):
            response = self.once(path, body)
            wait = FIRST_WAIT * 2**attempt * self._jitter.uniform(0.5, 1)
            wait = max(min(wait, LONGEST_WAIT), response.retry_after or 0)
            if not response.worth_retrying or attempt == self.retries or wait > LONGEST_WAIT:
                break
            if _pause(wait, give_up or threading.Event()):
                break
        return response

    def once(self, path: str, body: Any = None) -> Response:
        deadline, content = time.monotonic() + self.timeout, bytearray()
        try:
            with self._http.stream("GET" if body is None else "POST", path, json=body) as reply:
                for chunk in reply.iter_bytes():  # httpx times each read, so a trickle would never end
                    content += chunk
                    if time.monotonic() > deadline or len(content) > LARGEST_REPLY:
                        return Response(0, problem="the reply did not end")
            parsed = json.loads(content) if reply.status_code == 200 else None
        except httpx.HTTPError as error:
            return Response(0, problem=self._quoted(f"{type(error).__name__}: {error}"))
        except (ValueError, RecursionError):
            return Response(0, problem=f"the reply is not JSON that can be read: {self._quoted(content)}")
        if reply.status_code == 200 and not (isinstance(parsed, dict) and parsed.get("error")):
            return Response(200, parsed)
        problem = f"HTTP {reply.status_code}: {self._quoted(content)}"  # gateways send errors with a 200 too
        return Response(reply.status_code, None, problem, _seconds(reply.headers.get("retry-after")))

    def _quoted(self, words: str | bytearray) -> str:
        """The other side's words, fit for a terminal and without the key."""
        text = words if isinstance(words, str) else words.decode(errors="replace")
        return one_line(text.replace(self._key, "[key]") if self._key else text, QUOTED)


def in_threads(
    send: Callable[[Any], Result], items: Sequence[Any], threads: int, give_up: threading.Event
) -> list[Result]:
    """Sets `give_up` when it ends, so that Ctrl-C does not wait for the retries."""
    pool = ThreadPoolExecutor(threads)
    try:
        return list(pool.map(send, items))
    finally:
        give_up.set()
        pool.shutdown(wait=False, cancel_futures=True)


def _pause(seconds: float, give_up: threading.Event) -> bool:
    return give_up.wait(seconds)


def _seconds(retry_after: str | None) -> float | None:
    """The header is a number of seconds, or a date."""
    if retry_after is None:
        return None
    try:
        if retry_after.replace(".", "", 1).isdecimal():
            return float(retry_after)
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    except (ValueError, OverflowError, OSError):  # a date that no calendar or clock holds
        return None
