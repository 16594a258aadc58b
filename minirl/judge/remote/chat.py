"""Whole replies from a model behind an OpenAI-style URL. A request that fails never passes for a reply."""

import threading
import warnings
from collections.abc import Sequence
from typing import Any

from minirl.episode import Completion, Message
from minirl.errors import InputError
from minirl.judge.remote.answers import MALFORMED, model_names
from minirl.judge.remote.client import Client, Response, in_threads
from minirl.judge.remote.judge import REFUSED, TRIAL
from minirl.judge.remote.options import mended
from minirl.model.hub import one_line

Chat = Sequence[Message]


class RemoteChat:
    def __init__(
        self,
        url: str,
        model: str | None,
        key_variable: str,
        *,
        max_tokens: int = 1024,
        concurrency: int = 8,
        timeout: float = 120.0,
        retries: int = 5,
    ) -> None:
        """Puts one made-up question to the server. With no `model`, the server must have exactly one."""
        self.client = Client(url, concurrency, timeout, retries, "The URL", key_variable)
        self.concurrency, self._key_variable = concurrency, key_variable
        self.options: dict[str, Any] = {
            "model": model or self._only_model(),
            "max_tokens": max_tokens,
            "temperature": 0,
        }
        trial = self._put(TRIAL.messages)
        while fewer := mended(self.options, trial):
            self.options = fewer
            trial = self._put(TRIAL.messages)
        if _completion(trial) is None:
            raise InputError(self._explain(trial))

        self.name = one_line(trial.body.get("model") or self.options["model"])
        if "temperature" not in self.options:
            warnings.warn(f"{self.name} takes no temperature, so its replies are not greedy.", stacklevel=2)
        self.client.warn_if_leaving()

    def complete(self, chats: Sequence[Chat]) -> list[Completion | None]:
        """None, with a warning, for a chat that the server refuses while it takes others, such as a long one.

        Any other failure that outlasts the retries raises `ConnectionError`.
        """
        give_up, failures, refusals = threading.Event(), list[Response](), list[Response]()

        def reply(chat: Chat) -> Completion | None:
            if give_up.is_set():
                return None
            response = self._put(chat, give_up)
            if response.status in REFUSED:
                refusals.append(response)
            elif _completion(response) is None:
                failures.append(response)
                give_up.set()
            return _completion(response)

        replies = in_threads(reply, chats, self.concurrency, give_up)

        # If the made-up question is refused too, the cause is no chat's: the account may be empty.
        if refusals and not failures and (len(refusals) == len(chats) or not _completion(self._put(TRIAL.messages))):
            failures.append(refusals[-1])
        if failures:
            raise ConnectionError(self._explain(failures[0]))
        if refusals:
            count = f"{len(refusals)} of {len(chats)} requests"
            warnings.warn(f"The server refused {count}, which get no reply ({refusals[0].problem}).", stacklevel=2)
        return replies

    def _only_model(self) -> str:
        response = self.client.once("models")
        if response.status in (0, 401, 403):
            raise InputError(self._explain(response))
        if len(served := model_names(response.body)) != 1:
            listed = one_line(", ".join(served), 200) or "it lists none"
            raise InputError(f"Name one of the models at {self.client.base} with --served-model ({listed}).")
        return served[0]

    def _put(self, chat: Chat, give_up: threading.Event | None = None) -> Response:
        return self.client.request("chat/completions", self.options | {"messages": list(chat)}, give_up)

    def _explain(self, response: Response) -> str:
        server, problem = f"The server at {self.client.base}", response.problem or "its reply is not a chat completion"
        if response.status in (401, 403):
            return f"{server} refuses us ({problem}). Set {self._key_variable} to a key that it accepts."
        return f"{server} does not answer ({problem}). Check the server, its URL and the model's name."


def _completion(response: Response) -> Completion | None:
    """It has text alone, and no tokens to train on."""
    try:
        choice = response.body["choices"][0]
        text, reason = choice["message"].get("content") or "", choice.get("finish_reason")
    except MALFORMED:
        return None
    if not isinstance(text, str) or reason == "error":  # a gateway's word for a provider that failed mid-reply
        return None
    return Completion((), (), (), text, "length" if reason == "length" else "stop")
