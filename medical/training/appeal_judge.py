"""The judge that hears a run's appeals: finding it, opening it, and fitting thresholds on its own scale."""

import warnings
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from typing import Any

import minirl
from medical.game.appeals import NEUTRAL, NOT_APPEALED
from medical.game.wording import wording_of
from medical.judge.audit import EDGES, audit, format_audit
from medical.judge.weakness import unfit_for_appeals
from medical.moves.thresholds import Thresholds
from medical.notes import Case
from medical.training.appeal_settings import check_appeals, has_appeals
from medical.training.judges import FORMULARY_JUDGE, OWN_JUDGE, JudgeSettings, find_judge, local_judge, open_judge
from medical.training.provenance import APPEAL_JUDGE, judge_record, judge_revision, same_judge
from medical.training.settings import Settings
from minirl import InputError
from minirl.judge import Judge, LocalJudge, Naming

ANOTHER = Naming(
    "appeal judge", "--appeal-judge", "--appeal-judge-url", "--appeal-think-tokens", "MINIRL_APPEAL_JUDGE_API_KEY"
)
THE_SAME = Naming("appeal judge", think_flag=ANOTHER.think_flag)  # on the judge's own server, so with its key


@dataclass(frozen=True)
class Found:
    """An appeal judge that has been checked, and whose weights have not been loaded."""

    settings: JudgeSettings
    naming: Naming
    files: minirl.ModelFiles | None = None
    shares_weights: bool = False  # with the first judge
    judge: Judge | None = None  # if it is an object or a server


@dataclass(frozen=True)
class Appeals:
    """What the game is given, and what the run records of it. By default there are none."""

    judge: Judge | None = None
    thresholds: Thresholds = NEUTRAL
    record: dict[str, Any] | None = None


def find_appeal_judge(
    settings: Settings,
    own: Judge | None,
    first: minirl.ModelFiles | None,
    resumed: minirl.Run | None,
    backend: minirl.Backend,
) -> Found | None:
    """`own` is a program's object, and `first` the files of the first judge. None if the run has no appeals."""
    wanted = has_appeals(vars(settings))
    if resumed and wanted != has_appeals(resumed.settings):
        raise InputError(
            f"{resumed.folder} was started {'without' if wanted else 'with'} appeals. Resume it as it was started, "
            "or start a new run from this one with --adapter."
        )
    check_appeals(settings, settings, settings.batch_size)
    if not wanted:
        return None

    spec, naming = _as_a_judge(settings)
    _check_kind(spec, own)
    if own is not None:
        return Found(spec, naming, judge=own)
    if spec.judge_url:  # reached now, so that a wrong address or key is known before any weights load
        return Found(spec, naming, judge=open_judge(spec, None, backend, naming))
    if naming is THE_SAME:
        return Found(spec, naming, first, shares_weights=True)
    try:
        files = find_judge(spec, judge_revision(resumed, spec.judge, APPEAL_JUDGE))
    except InputError as error:
        raise InputError(f"--appeal-judge: {error}") from error
    if files and first and files.name == first.name:
        return Found(spec, naming, first, shares_weights=True)
    return Found(spec, naming, files)


def open_appeals(
    found: Found,
    first: Judge,
    cases: list[Case],
    settings: Settings,
    resumed: minirl.Run | None,
    backend: minirl.Backend,
) -> Appeals:
    """A new run audits the appeal judge. A resumed run is held to the one it had, and keeps those thresholds."""
    if found.judge is not None:
        judge = found.judge
    elif found.shares_weights and isinstance(first, LocalJudge):
        judge = local_judge(first.model, found.settings, found.naming)
    else:
        judge = open_judge(found.settings, found.files, backend, found.naming)

    record = judge_record(found.settings, found.files, judge)
    if resumed:
        record = same_judge(resumed, record, settings.appeal_judge, APPEAL_JUDGE, found.naming)
    if "thresholds" not in record:
        _warn_if_no_different(found, first, settings, record["name"])
        with minirl.together():  # rank 0 asks, so that all get the same
            record |= minirl.from_first(partial(_audit, judge, cases, settings))
    return Appeals(judge, Thresholds(**record["thresholds"]), record)


def _as_a_judge(settings: Settings) -> tuple[JudgeSettings, Naming]:
    """The first judge's settings hold for this one too, but for which model it is and how long it may reason."""
    first = JudgeSettings(**{spec.name: getattr(settings, spec.name) for spec in fields(JudgeSettings)})
    same = replace(first, judge_think_tokens=settings.appeal_think_tokens)
    if not (settings.appeal_judge or settings.appeal_judge_url):
        return same, THE_SAME
    name, url = settings.appeal_judge or "", settings.appeal_judge_url
    return replace(same, judge=name, judge_url=url, judge_max_tokens=1), ANOTHER


def _check_kind(spec: JudgeSettings, own: Judge | None) -> None:
    is_object = spec.judge.startswith(OWN_JUDGE)
    is_rule = spec.judge == FORMULARY_JUDGE and not spec.judge_url
    if spec.judge_think_tokens and (is_object or is_rule):
        raise InputError(
            f"--appeal-think-tokens needs a model to reason, and {spec.judge} is none. Name one as --appeal-judge, "
            "or leave the flag out."
        )
    if is_object and own is None:
        raise InputError(
            f"The run's appeal judge is {spec.judge}. Pass such an object to medical.train as `appeal_judge`."
        )


def _warn_if_no_different(found: Found, first: Judge, settings: Settings, name: str) -> None:
    if any(each.judge.startswith(OWN_JUDGE) for each in (found.settings, settings)):
        return  # two objects may differ under one name
    alike = name == getattr(first, "name", None) and found.settings.judge_url == settings.judge_url
    if alike and settings.appeal_think_tokens <= settings.judge_think_tokens:
        warnings.warn(
            "The appeal judge is the judge itself, and reasons no longer, so it is no second opinion. Name another "
            "--appeal-judge, or raise --appeal-think-tokens above --judge-think-tokens.",
            stacklevel=3,
        )


def _audit(judge: Judge, cases: list[Case], settings: Settings) -> dict[str, Any]:
    """On the first judge's audit cases. What cannot be fitted stays neutral."""
    dropped = settings.dropped | NOT_APPEALED
    if not settings.audit_samples or not any(case.flawed for case in cases):
        print("The appeal judge has no audit, so its rulings are taken at face value.")
        return {"audited": False, "thresholds": asdict(NEUTRAL)}

    print(f"Auditing the appeal judge on up to {settings.audit_samples} cases", flush=True)
    neutral = replace(NEUTRAL, drop_questions=",".join(sorted(dropped)))
    findings = audit(
        judge, cases, neutral, settings.audit_samples, settings.seed, wording=wording_of(settings), free=EDGES
    )
    print(format_audit(findings), flush=True)
    fitted: dict[str, Any] = {name: value for finding in findings for name, value in finding.fitted.items()}

    unfit = {finding.question: cause for finding in findings if (cause := unfit_for_appeals(finding))}
    problem = "The appeal judge " + ", and ".join(unfit.values())
    if list(unfit) == ["fit"] and "meaning" not in dropped:  # its noise would overturn sound errors
        print(f"{problem}, so appeals ask about meaning alone.", flush=True)
        fitted["drop_questions"] = "fit"
    elif unfit and settings.allow_weak_judge:
        print(f"{problem}.", flush=True)
    elif unfit:
        raise InputError(
            f"{problem}. Choose another --appeal-judge or --appeal-think-tokens. To train anyway, pass "
            "--allow-weak-judge."
        )
    return {"audited": True, "thresholds": asdict(replace(NEUTRAL, **fitted))}
