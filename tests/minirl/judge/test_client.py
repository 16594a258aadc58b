import json
import threading
import time
from email.utils import formatdate

import pytest

from medical.cli import main
from minirl import InputError, Run
from minirl.judge import Query
from minirl.judge.address import KEY_VARIABLE
from minirl.judge.remote import JudgeOutage, RemoteJudge, client
from minirl.judge.remote.answers import read_ruling
from tests.minirl.judge.servers import YES, completion, scripted

pytestmark = pytest.mark.filterwarnings("ignore:The judge failed a question")
QUESTIONS = [Query(f"The dose is {n} mg. Is it usual?") for n in range(20)]


@pytest.fixture
def server():
    with scripted() as running:
        yield running


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """Back-off is recorded, not slept."""
    asked = []
    monkeypatch.setattr(client, "_pause", lambda seconds, give_up: asked.append(seconds) or give_up.is_set())
    monkeypatch.delenv(KEY_VARIABLE, raising=False)
    return asked


@pytest.mark.parametrize(
    ("suffix", "path"),
    [
        ("", "/v1"),
        ("/", "/v1"),
        ("/v1", "/v1"),
        ("/v1/", "/v1"),
        ("/v1/chat/completions", "/v1"),
        ("/proxy", "/proxy/v1"),
        ("/v1beta/openai", "/v1beta/openai"),
    ],
)
def test_the_address_works_with_or_without_v1(server, suffix, path):
    assert RemoteJudge(server.url + suffix, "any").ask(QUESTIONS[:1]) == [pytest.approx(0.75)]
    assert {(r["path"], r["model"]) for r in server.requests} == {(f"{path}/chat/completions", "the-judge")}


def test_a_server_with_many_models_is_asked_for_the_named_one():
    with scripted(models=("small", "large")) as server:
        assert RemoteJudge(server.url, "large").model == server.requests[0]["model"] == "large"


@pytest.mark.parametrize(
    ("reply", "words", "ruling"),
    [
        (completion(top=[{"Yes": 0.4, " yes": 0.2, "NO": 0.2, "Maybe": 0.2}]), ("Yes", "No"), 0.75),
        (completion(top=[{"The": 0.6, "Yes": 0.3, "No": 0.1}], finish="length"), ("Yes", "No"), None),
        (completion(top=[{"a": 0.5, "B": 0.3, "A": 0.2}]), ("A", "B"), 0.4),
        (
            completion(top=[{t: 1} for t in ("<think>", "No", ".", "</think>", "\n")] + [{"Yes": 0.9, "No": 0.1}]),
            ("Yes", "No"),
            0.9,
        ),
        (completion(top=[{"A": 1}, {" rash": 1}, {":": 1}, {" B": 0.8, " A": 0.2}, {"<eos>": 1}]), ("A", "B"), 0.2),
        (completion(top=[{"<think>": 1}, {"Yes": 1}], finish="length"), ("Yes", "No"), None),
        (completion("No."), ("Yes", "No"), 0.0),
        (completion("Yes", finish="length"), ("Yes", "No"), 1.0),
        (completion("**Yes**, there is no doubt"), ("Yes", "No"), 1.0),
        (completion("No doubt the dose differs. Answer: Yes"), ("Yes", "No"), 1.0),
        (completion("<think>Yes? Hm.</think> No"), ("Yes", "No"), 0.0),
        (completion("A patient with this rash has no", finish="length"), ("A", "B"), None),
        (completion("It may be that there is no", finish="length"), ("Yes", "No"), None),
        (completion("I cannot say."), ("Yes", "No"), None),
        (completion(None), ("Yes", "No"), None),
    ],
)
def test_the_ruling_is_read_where_the_reply_gives_its_answer(reply, words, ruling):
    assert read_ruling(reply["choices"][0], words, 0.5) == pytest.approx(ruling)


def test_a_server_without_logprobs_is_read_by_its_text_and_that_is_said_once(server):
    server.script = lambda body: completion("No")
    with pytest.warns(UserWarning, match="no log-probs") as said:
        judge = RemoteJudge(server.url, "any")
        assert judge.ask(QUESTIONS) + judge.ask(QUESTIONS) == [0.0] * 40
    assert len(said) == 1


def test_what_a_hosted_model_refuses_is_left_out(server):
    def script(body):
        if "max_tokens" in body:
            return 400, {"error": "'max_tokens' is not supported. Use 'max_completion_tokens' instead."}, {}
        if body["top_logprobs"] > 5:
            return 400, {"error": "top_logprobs must be at most 5"}, {}
        return (400, {"error": "Unsupported value: 'temperature'"}, {}) if "temperature" in body else YES

    server.script = script
    assert RemoteJudge(server.url, "any", max_tokens=300).ask(QUESTIONS[:1]) == [pytest.approx(0.75)]
    assert server.requests[-1]["max_completion_tokens"] == 300


def test_no_more_requests_are_in_flight_than_allowed(server):
    judge, together, lock, flying = (
        RemoteJudge(server.url, "any", concurrency=4),
        threading.Barrier(4),
        threading.Lock(),
        [0],
    )

    def script(body):
        with lock:
            flying.append(flying[-1] + 1)
        together.wait(20)  # passes only if four do run at once
        with lock:
            flying.append(flying[-1] - 1)
        return YES

    server.script = script
    assert None not in judge.ask(QUESTIONS)
    assert max(flying) == 4


def test_retries_back_off_and_honour_retry_after(server, waits):
    judge = RemoteJudge(server.url, "any")
    later = formatdate(time.time() + 100, usegmt=True)
    replies = [(500, {}, {}), (429, {}, {"Retry-After": 40}), (503, {}, {"Retry-After": later}), (502, {}, {}), YES]
    server.script = lambda body: replies.pop(0)
    assert judge.ask(QUESTIONS[:1]) == [pytest.approx(0.75)]
    assert 0.5 <= waits[0] <= 1 and waits[1] == 40 and 40 < waits[2] <= 100 and 4 <= waits[3] <= 8


FAILURES = {
    "429": (429, {}, {}),
    "500": (500, {}, {}),
    "not JSON": b"<html>",
    "other JSON": {"choices": []},
    "wrong types": {"choices": [{"logprobs": {"content": [{"top_logprobs": [{"token": 3}]}]}}]},
}


@pytest.mark.parametrize("failure", FAILURES)
def test_a_failed_question_is_a_tie_and_lasting_failure_is_an_outage(server, failure):
    judge = RemoteJudge(server.url, "any", retries=2, concurrency=2)
    server.script = lambda body: FAILURES[failure] if "is 3 mg" in body["messages"][-1]["content"] else YES
    assert [ruling is None for ruling in judge.ask(QUESTIONS)] == [n == 3 for n in range(20)]

    server.script, server.requests = lambda body: FAILURES[failure], []
    with pytest.raises(JudgeOutage, match="does not answer"):
        judge.ask(QUESTIONS * 50)
    assert len(server.requests) <= 3 * 10


def test_a_stalled_server_times_out(server):
    judge, released = RemoteJudge(server.url, "any", retries=1), threading.Event()
    judge.client = client.Client(server.url, 64, timeout=0.05, retries=1)
    server.script = lambda body: released.wait(60) and YES
    try:
        assert judge.ask(QUESTIONS[:2]) == [None, None]
        with pytest.raises(JudgeOutage, match="Timeout"):
            judge.ask(QUESTIONS)
    finally:
        released.set()


def test_questions_that_are_too_long_are_ties_and_no_outage(server):
    judge = RemoteJudge(server.url, "any")
    server.script, server.requests = lambda body: (413, {}, {}), []
    assert judge.ask(QUESTIONS) == [None] * 20
    assert len(server.requests) == 20


def test_a_refused_key_is_not_retried_or_shown(server, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, "s3cret")
    judge = RemoteJudge(server.url, "any", concurrency=1)
    server.script, server.requests = lambda body: (401, {"error": "s3cret is wrong"}, {}), []
    with pytest.raises(JudgeOutage, match=KEY_VARIABLE) as raised:
        judge.ask(QUESTIONS)
    assert [request["key"] for request in server.requests] == ["Bearer s3cret"]
    assert "s3cret" not in str(raised.value)


def test_the_user_is_warned_once_before_notes_leave_the_machine(server, monkeypatch, recwarn):
    RemoteJudge(server.url, "any").ask(QUESTIONS)
    assert not [warning for warning in recwarn if "leave" in str(warning.message)]
    monkeypatch.setattr(client, "is_loopback", lambda host: False)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    RemoteJudge(server.url, "any").ask(QUESTIONS)
    assert len([warning for warning in recwarn if "leave this machine" in str(warning.message)]) == 1


@pytest.mark.parametrize("url", ["localhost:8000", "", "http://me:s3cret@127.0.0.1:1", "http://127.0.0.1:1?key=s3cret"])
def test_a_bad_address_is_refused_without_repeating_a_secret(url):
    with pytest.raises(InputError, match="--judge-url") as raised:
        RemoteJudge(url, "any")
    assert "s3cret" not in str(raised.value)


def test_an_outage_saves_the_run_and_says_how_to_resume(server, tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv(KEY_VARIABLE, "s3cret")
    steps = []

    def game_that_asks(self, cases, sample):  # a random model makes no edit that would reach the judge
        steps.append(cases)
        server.script = lambda body: (503, {}, {}) if len(steps) == 2 else YES
        self.judge.ask(QUESTIONS)
        return []

    monkeypatch.setattr("medical.game.MedicalGame.__call__", game_that_asks)
    notes, out = tmp_path / "notes.jsonl", tmp_path / "run"
    notes.write_text(json.dumps({"text": "The patient has a fever. She takes aspirin daily."}) + "\n")
    flags = ["--attacker", str(tiny()), "--judge-url", server.url, "--data", str(notes), "--max-steps", "3"]
    assert main(["train", *flags, "--out", str(out)]) == 1
    assert f"--resume --out {out}" in capsys.readouterr().err
    assert max(Run(out).checkpoints) == 1

    server.script = lambda body: YES
    assert main(["train", "--resume", "--out", str(out)]) == 0
    assert [line["step"] for line in Run(out).metrics] == [1, 2, 3]
    assert not any(b"s3cret" in path.read_bytes() for path in out.rglob("*") if path.is_file())


def test_a_judge_that_is_not_there_stops_the_run_before_it_starts(tiny, tmp_path, capsys):
    with scripted() as server:
        gone = server.url
    (notes := tmp_path / "notes.txt").write_text("The patient has a fever. She takes aspirin daily.")
    flags = ["--attacker", str(tiny()), "--judge-url", gone, "--data", str(notes), "--out", str(tmp_path / "run")]
    assert main(["train", *flags]) == 2
    assert "does not answer" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
