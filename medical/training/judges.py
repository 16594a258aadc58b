"""Which judge to use: a model in this process, a server, or the demo's rule. And whether it is good enough."""

import sys
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import minirl
from medical.demo import RuleJudge
from medical.evaluation.models import ALIASES, model_name
from medical.judge.audit import EDGES, audit, format_audit, format_thresholds
from medical.judge.weakness import DECIDING, at_chance, weakness
from medical.judge.wording import WORDING, Wording
from medical.moves.rules import Rules
from medical.notes import Case
from minirl import InputError, setting
from minirl.judge import USUAL_NAMING, Judge, LocalJudge, Naming, connect

FORMULARY_JUDGE = "formulary"  # the demo's rule judge
OWN_JUDGE = "python:"  # a run records a judge that a program passed to `train` as this and its class


@dataclass(frozen=True, kw_only=True)
class JudgeSettings:
    # A resume may spell it another way: `train` checks that the judge is the same.
    judge: str = setting("medgemma-4b", "an alias, a hub name, a folder, or its name on the server", may_change=True)
    judge_quantize: str | None = setting(None, "hold a local judge's weights in 4 bits", choices=("nf4",))
    min_answer_mass: float = setting(0.5, "with less on the two answer words, a ruling is a tie", least=0, most=1)
    judge_think_tokens: int = setting(0, "the judge reasons for up to this many tokens before it answers", least=0)
    judge_url: str | None = setting(None, "ask this OpenAI-style server instead of loading a judge", may_change=True)
    judge_max_tokens: int = setting(1, "of the server's reply; up to 32, it is told not to reason", least=1)
    judge_concurrency: int = setting(64, "requests to the server at once", least=1, most=1024, may_change=True)
    judge_timeout: float = setting(120.0, "seconds for each request", above=0, may_change=True)
    judge_retries: int = setting(5, "of a request that fails, with back-off", least=0, most=100, may_change=True)
    device: str = setting("auto", "where models run", choices=("auto", "cpu", "cuda"), may_change=True)


@dataclass(frozen=True, kw_only=True)
class JudgeCheck:
    audit_samples: int = setting(48, "cases to check the judge and fit it on; 0 for none", least=0, may_change=True)
    allow_weak_judge: bool = setting(False, "train even if the judge fails its audit", may_change=True)


def find_judge(settings: JudgeSettings, revision: str | None = None) -> minirl.ModelFiles | None:
    """The judge's files, checked but not loaded. None if it needs none here."""
    if settings.judge_url is not None or settings.judge == FORMULARY_JUDGE:
        return None
    if settings.judge.startswith(OWN_JUDGE):
        raise InputError(f"The run's judge is {settings.judge}. Pass such an object to medical.train as `judge`.")
    return minirl.find_model(model_name(settings.judge), revision).quantized(settings.judge_quantize)


def open_judge(
    settings: JudgeSettings, files: minirl.ModelFiles | None, backend: minirl.Backend, naming: Naming = USUAL_NAMING
) -> Judge:
    if files is not None:
        return local_judge(minirl.load(files, backend=backend), settings, naming)
    if settings.judge_url is None:
        return RuleJudge()
    judge = connect(
        settings.judge_url,
        ALIASES.get(settings.judge.lower(), settings.judge),
        min_answer_mass=settings.min_answer_mass,
        max_tokens=settings.judge_max_tokens,
        think_tokens=settings.judge_think_tokens,
        concurrency=settings.judge_concurrency,
        timeout=settings.judge_timeout,
        retries=settings.judge_retries,
        naming=naming,
    )
    print(f"The {naming.title} is {judge.name} at {judge.client.base}", file=sys.stderr)
    return judge


def local_judge(model: minirl.Policy, settings: JudgeSettings, naming: Naming) -> LocalJudge:
    judge = LocalJudge(model, settings.min_answer_mass, settings.judge_think_tokens, naming)
    if judge.thinker:
        judge.thinker.reserve_memory()
    return judge


def check_judge(
    judge: Judge,
    cases: list[Case],
    check: JudgeCheck,
    rules: Rules,
    seed: int,
    given: Collection[str] = (),
    wording: Wording = WORDING,
) -> dict[str, Any]:
    """Audits the judge on training cases and prints the result. Returns the thresholds not `given`, fitted."""
    if not check.audit_samples:
        return {}
    if not any(case.flawed for case in cases):
        print("The notes have no labelled errors to check the judge on, so it is trusted unchecked.")
        return {}
    deciding: tuple[str, ...] = DECIDING
    asked = rules
    if rules.no_attacker_turn:
        deciding = ("correction",)
        asked = replace(rules, drop_questions=",".join({*rules.dropped, "meaning", "fit", "realism"}))

    free = EDGES - set(given)
    if not (findings := audit(judge, cases, asked, check.audit_samples, seed, wording=wording, free=free)):
        return {}
    print(format_audit(findings), format_thresholds(findings, rules, free), sep="\n", flush=True)
    cause = weakness(findings, deciding, given, rules.dropped)
    if cause and not check.allow_weak_judge:
        raise InputError(f"{cause} To train anyway, pass --allow-weak-judge.")
    if doubt := cause or at_chance(findings, rules.dropped):
        print(doubt, flush=True)
    return {name: value for finding in findings for name, value in finding.fitted.items()}
