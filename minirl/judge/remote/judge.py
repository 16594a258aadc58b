"""Asking a server for rulings. A question that fails is a tie, never a default label."""

import re
import threading
import warnings
from collections.abc import Sequence
from typing import Any

from minirl.errors import InputError
from minirl.judge.naming import USUAL_NAMING, Naming
from minirl.judge.questions import Query, TwoWay
from minirl.judge.remote.answers import MALFORMED, is_reasoning, model_names, read_ruling, token_logprobs
from minirl.judge.remote.client import Client, JudgeOutage, Response, in_threads
from minirl.judge.remote.options import ANSWER_TOKENS, first_options, mended, reasoning_switches, refuses_switch
from minirl.model.hub import one_line

OUTAGE_AFTER = 8  # questions in a row that failed through all their retries
REFUSED = (400, 413, 422)  # may be about one question, such as a long one, or about all, such as an empty account
TOO_LONG = re.compile(r"HTTP 413|context[ _](?:length|size|window)|too long", re.IGNORECASE)
TRIAL = Query("Is a week longer than a day?")


class RemoteJudge:
    def __init__(
        self,
        url: str,
        model: str,
        *,
        min_answer_mass: float = 0.5,
        max_tokens: int = 1,
        think_tokens: int = 0,
        concurrency: int = 64,
        timeout: float = 120.0,
        retries: int = 5,
        naming: Naming = USUAL_NAMING,
    ) -> None:
        """Puts one made-up question to the server, so that a wrong address or key is known before any work is done."""
        self.client = Client(url, concurrency, timeout, retries, naming.url_flag, naming.key_variable)
        self.min_answer_mass, self.concurrency, self.naming = min_answer_mass, concurrency, naming
        self.may_reason = think_tokens > 0 or max_tokens > ANSWER_TOKENS
        self._failures, self._lock, self._said = 0, threading.Lock(), set[object]()

        served = self._served_models()
        self.model = served[0] if len(served) == 1 else model  # one model is served whatever it is asked for as
        wanted = first_options(self.model, max_tokens, think_tokens)
        self.options, trial = self._negotiate(wanted, reasoning_switches(max_tokens, think_tokens))
        self._check(trial)
        replied = trial.body.get("model")  # a name on a list of many may be an alias
        self.name = one_line(replied if len(served) != 1 and replied and isinstance(replied, str) else self.model)
        self.client.warn_if_leaving()

    def ask(self, questions: Sequence[TwoWay]) -> list[float | None]:
        give_up, outages, failures, unfinished = threading.Event(), list[Response](), list[Response](), list[TwoWay]()

        def rule(question: TwoWay) -> float | None:
            if give_up.is_set():
                return None
            response = self._put(question, self.options, give_up)
            readable = self._is_readable(response, question)
            if self._is_outage(response, readable):
                outages.append(response)
                give_up.set()
            if not readable:
                failures.append(response)
                return None
            if is_reasoning(choice := response.body["choices"][0]):
                unfinished.append(question)
            return read_ruling(choice, question.words, self.min_answer_mass)

        rulings = in_threads(rule, questions, self.concurrency, give_up)
        if outage := outages[0] if outages else self._refusal_of_all(failures):
            raise JudgeOutage(self._explain(outage))

        for failure in failures:
            message = f"The {self.naming.title} failed a question, which is a tie ({_problem(failure)})."
            self._say_once(failure.status, message)
        if unfinished:
            self._say_once("reasoning", self._explain_reasoning())
        return rulings

    def _is_outage(self, response: Response, readable: bool) -> bool:
        if response.status in REFUSED:
            return False
        with self._lock:
            self._failures = 0 if readable else self._failures + 1
            return response.status in (401, 403) or self._failures >= OUTAGE_AFTER

    def _refusal_of_all(self, failures: Sequence[Response]) -> Response | None:
        """The server took the made-up question at the start. If it refuses that too, the cause is no question's."""
        if not any(each.status in REFUSED and not TOO_LONG.search(each.problem) for each in failures):
            return None
        response = self._put(TRIAL, self.options)
        return response if 400 <= response.status < 500 and not response.worth_retrying else None

    def _served_models(self) -> list[str]:
        response = self.client.once("models")
        if response.status in (0, 401):
            raise InputError(self._explain(response))
        return model_names(response.body)

    def _negotiate(self, wanted: dict[str, Any], switches: list[dict[str, Any]]) -> tuple[dict[str, Any], Response]:
        """The first options that the server takes, and its reply. Each try starts anew: a refusal may quote it all."""
        for switch in switches:
            options = wanted | switch
            response = self._put(TRIAL, options)
            while fewer := mended(options, response):
                options, response = fewer, self._put(TRIAL, fewer)
            if not refuses_switch(response):
                break
        return options, response

    def _check(self, trial: Response) -> None:
        if not self._is_readable(trial, TRIAL):
            raise InputError(self._explain(trial))
        choice = trial.body["choices"][0]
        if is_reasoning(choice) and not self.may_reason:
            raise InputError(self._explain_reasoning())
        if not token_logprobs(choice):
            message = f"The {self.naming.title}'s server gives no log-probs, so rulings come from its text: 0 or 1."
            warnings.warn(message, stacklevel=3)

    def _put(self, question: TwoWay, options: dict[str, Any], give_up: threading.Event | None = None) -> Response:
        return self.client.request("chat/completions", options | {"messages": question.messages}, give_up)

    def _is_readable(self, response: Response, question: TwoWay) -> bool:
        try:
            read_ruling(response.body["choices"][0], question.words, self.min_answer_mass)
        except MALFORMED:
            return False
        return True

    def _say_once(self, kind: object, message: str) -> None:
        if kind not in self._said:
            self._said.add(kind)
            warnings.warn(message, stacklevel=3)

    def _explain(self, response: Response) -> str:
        naming, problem = self.naming, _problem(response)
        judge = f"The {naming.title} at {self.client.base}"
        if response.status in (401, 403):
            return f"{judge} refuses us ({problem}). Set {naming.key_variable} to a key that it accepts."
        return f"{judge} does not answer ({problem}). Check its server, {naming.url_flag} and {naming.model_flag}."

    def _explain_reasoning(self) -> str:
        if self.may_reason:
            return f"A reply that is cut off in its reasoning is a tie. Raise {self.naming.think_flag}."
        return f"The {self.naming.title} at {self.client.base} {self.naming.reasons_anyway}"


def _problem(response: Response) -> str:
    return response.problem or "its reply is not a chat completion"
