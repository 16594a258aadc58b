"""Which judge to use: a model in this process, a server, or the demo's rule."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import minirl
from medical.demo import RuleJudge
from medical.judge import Judge, LocalJudge
from medical.models import ALIASES, model_name
from minirl import InputError, setting

FORMULARY_JUDGE = "formulary"  # the demo's rule judge


@dataclass(frozen=True, kw_only=True)
class JudgeSettings:
    judge: str = setting("medgemma-4b", "the judge model: an alias, a hub name, a folder, or its name on the server")
    judge_quantize: str | None = setting(None, "hold a local judge's weights in 4 bits", choices=("nf4",))
    min_answer_mass: float = setting(0.5, "with less on the two answer words, a ruling is a tie", least=0, most=1)
    judge_url: str | None = setting(None, "ask this OpenAI-style server instead of loading a judge", may_change=True)
    judge_max_tokens: int = setting(1, "of the server's reply; raise it for a judge that reasons first", least=1)
    judge_concurrency: int = setting(64, "requests to the server at once", least=1, most=1024, may_change=True)
    judge_timeout: float = setting(120.0, "seconds for each request", above=0, may_change=True)
    judge_retries: int = setting(5, "of a request that fails, with back-off", least=0, most=100, may_change=True)
    device: str = setting("auto", "where models run", choices=("auto", "cpu", "cuda"), may_change=True)


def find_judge(settings: JudgeSettings) -> minirl.ModelFiles | None:
    """The judge's files, checked but not loaded. None if it needs none here."""
    if settings.judge_url is not None or settings.judge == FORMULARY_JUDGE:
        return None
    return minirl.find_model(model_name(settings.judge)).quantized(settings.judge_quantize)


def open_judge(settings: JudgeSettings, files: minirl.ModelFiles | None, backend: minirl.Backend) -> Judge:
    if files is not None:
        return LocalJudge(minirl.load(files, backend=backend), settings.min_answer_mass)
    if settings.judge_url is None:
        return RuleJudge()
    with needs_remote_extra():
        from medical.judge.remote import RemoteJudge
    judge = RemoteJudge(
        settings.judge_url,
        ALIASES.get(settings.judge.lower(), settings.judge),
        min_answer_mass=settings.min_answer_mass,
        max_tokens=settings.judge_max_tokens,
        concurrency=settings.judge_concurrency,
        timeout=settings.judge_timeout,
        retries=settings.judge_retries,
    )
    print(f"The judge is {judge.model} at {judge.client.base}", file=sys.stderr)
    return judge


@contextmanager
def needs_remote_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(f"This needs {error.name}. In the checkout, run: pip install '.[remote]'") from error
