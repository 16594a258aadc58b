"""Asking a server for rulings. A question that fails is a tie, never a default label."""

import threading
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from minirl.errors import InputError
from minirl.judge.address import KEY_VARIABLE
from minirl.judge.questions import Query, TwoWay
from minirl.judge.remote.answers import read_ruling, token_logprobs
from minirl.judge.remote.client import Client, JudgeOutage, Response

OUTAGE_AFTER = 8  # questions in a row that failed through all their retries
TOO_LONG = (400, 413, 422)  # statuses that are about one question, and say nothing of the server's health
TRIAL = Query("Is a week longer than a day?")


class RemoteJudge:
    def __init__(
        self,
        url: str,
        model: str,
        *,
        min_answer_mass: float = 0.5,
        max_tokens: int = 1,
        concurrency: int = 64,
        timeout: float = 120.0,
        retries: int = 5,
    ) -> None:
        """Puts one made-up question to the server, so that a wrong address or key is known before any work is done."""
        self.client = Client(url, concurrency, timeout, retries)
        self.min_answer_mass, self.concurrency = min_answer_mass, concurrency
        self.options: dict[str, Any] = {
            "max_tokens": max_tokens,
            "temperature": 0,
            "logprobs": True,
            "top_logprobs": 20,
        }
        self.options["model"] = self.model = self._served_model(model)
        self._failures, self._lock = 0, threading.Lock()
        if not token_logprobs(self._negotiate()):
            warnings.warn("The judge's server gives no log-probs, so rulings come from its text: 0 or 1.", stacklevel=2)
        if not self.client.local:
            plain = ", unencrypted" if self.client.base.scheme == "http" else ""
            warnings.warn(f"Notes are about to leave this machine for {self.client.base.host}{plain}.", stacklevel=2)

    def ask(self, questions: Sequence[TwoWay]) -> list[float | None]:
        give_up, outages = threading.Event(), list[str]()

        def rule(question: TwoWay) -> float | None:
            if give_up.is_set():
                return None
            response = self.client.request("chat/completions", self._body(question), give_up)
            try:
                ruling, failed = read_ruling(response.body["choices"][0], question.words, self.min_answer_mass), False
            except (LookupError, TypeError, AttributeError, OverflowError):
                ruling, failed = None, True
            if response.status not in TOO_LONG:
                with self._lock:
                    self._failures = self._failures + 1 if failed else 0
                    if response.status in (401, 403) or self._failures >= OUTAGE_AFTER:
                        outages.append(self._explain(response))
                        give_up.set()
            return ruling

        pool = ThreadPoolExecutor(self.concurrency)
        try:
            rulings = list(pool.map(rule, questions))
        finally:  # Ctrl-C does not wait for the retries
            give_up.set()
            pool.shutdown(wait=False, cancel_futures=True)
        if outages:
            raise JudgeOutage(outages[0])
        return rulings

    def _served_model(self, wanted: str) -> str:
        """A server with one model serves that one, whatever it is called."""
        response = self.client.once("models")
        if response.status in (0, 401):
            raise InputError(self._explain(response))
        try:
            served = [str(entry["id"]) for entry in response.body["data"]]
        except (LookupError, TypeError):
            return wanted
        return served[0] if len(served) == 1 else wanted

    def _negotiate(self) -> Any:
        """Servers differ in what they take, and name what they refuse. Returns the first choice that comes back."""
        options = self.options
        while (response := self.client.request("chat/completions", self._body(TRIAL))).status in (400, 403, 422):
            refused = response.problem.lower()
            if "max_completion_tokens" in refused and "max_tokens" in options:
                options["max_completion_tokens"] = options.pop("max_tokens")
            elif "logprobs" in refused and options.get("top_logprobs", 0) > 5:
                options["top_logprobs"] = 5
            elif "logprobs" in refused and "logprobs" in options:
                del options["logprobs"], options["top_logprobs"]
            elif "temperature" in refused and "temperature" in options:
                del options["temperature"]
            else:
                break
        try:
            read_ruling(choice := response.body["choices"][0], TRIAL.words, self.min_answer_mass)
        except (LookupError, TypeError, AttributeError, OverflowError) as error:
            raise InputError(self._explain(response)) from error
        return choice

    def _body(self, question: TwoWay) -> dict[str, Any]:
        return self.options | {"messages": question.messages}

    def _explain(self, response: Response) -> str:
        if response.status in (401, 403):
            return (
                f"The judge at {self.client.base} refuses us (HTTP {response.status}). Set {KEY_VARIABLE} to its key."
            )
        problem = response.problem or "its reply is not a chat completion"
        return (
            f"The judge at {self.client.base} does not answer ({problem}). Check its server, --judge-url and --judge."
        )
