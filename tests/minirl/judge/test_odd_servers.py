"""Servers that reason, refuse, or reply oddly."""

import pytest

from minirl import InputError
from minirl.judge import Query
from minirl.judge.remote import JudgeOutage, RemoteJudge
from minirl.judge.remote.answers import read_ruling
from tests.minirl.judge.servers import YES, completion, scripted
from tests.minirl.judge.test_client import server, waits  # noqa: F401

# ruff: noqa: F811

QUESTIONS = [Query(f"Is {n} even?") for n in range(3)]
RULED = [pytest.approx(0.75)] * 3


def apart(field):
    return {"choices": [{"message": {"content": "", field: "No"}, "finish_reason": "length"}]}


THINKING = {
    "tag": completion("<think>", [{"<think>": 0.9, "No": 0.1}], "length"),
    "MedGemma's": completion("", [{"<unused94>": 1}], "length"),
    "vLLM's field": apart("reasoning"),
    "llama.cpp's field": apart("reasoning_content"),
    "hidden": completion("", finish="length"),
}
SWITCHES = {"chat_template_kwargs": {"enable_thinking": False}, "reasoning_effort": "none"}


@pytest.mark.parametrize("heeded", SWITCHES)
@pytest.mark.parametrize(
    "refusal",
    [None, (400, "Unknown field {}"), (422, "Extra inputs"), (400, "Bad request: {body}"), (500, "Unsupported: {}")],
)
def test_a_judge_is_told_not_to_reason_in_the_way_that_its_server_takes(server, heeded, refusal):
    [other] = SWITCHES.keys() - {heeded}

    def script(body):
        if refusal and other in body:
            return refusal[0], {"error": refusal[1].format(other, body=body)}, {}
        return YES if body.get(heeded) == SWITCHES[heeded] and "logprobs" in body else THINKING["tag"]

    server.script = script
    assert RemoteJudge(server.url, "any", retries=0).ask(QUESTIONS) == RULED


def test_a_server_that_takes_no_switch_still_works(server):
    server.script = lambda body: (400, {"error": "no"}, {}) if SWITCHES.keys() & body.keys() else YES
    assert RemoteJudge(server.url, "any").ask(QUESTIONS) == RULED


@pytest.mark.parametrize("shape", THINKING)
def test_a_judge_that_reasons_all_the_same_is_told_of_with_the_flag(server, shape):
    judge = RemoteJudge(server.url, "any")
    server.script = lambda body: THINKING[shape]
    with pytest.warns(UserWarning, match="reasons although.*--judge-think-tokens"):
        assert judge.ask(QUESTIONS) == [None] * 3
    with pytest.raises(InputError, match=r"reasons although.*--judge-think-tokens"):
        RemoteJudge(server.url, "any")


def test_a_judge_with_room_to_reason_is_not_told_not_to(server):
    RemoteJudge(server.url, "any", max_tokens=600)
    judge = RemoteJudge(server.url, "any", think_tokens=500)
    roomy, thinking = server.requests
    assert not SWITCHES.keys() & roomy.keys()
    assert thinking["chat_template_kwargs"] == {"enable_thinking": True} and thinking["max_tokens"] > 500
    server.script = lambda body: THINKING["tag"]
    with pytest.warns(UserWarning, match="Raise --judge-think-tokens"):
        assert judge.ask(QUESTIONS) == [None] * 3


@pytest.mark.parametrize("status", [200, 400, 401, 402, 403, 404, 422, 429, 500])
def test_a_server_that_refuses_everything_stops_the_run_in_its_own_words_made_harmless(server, status):
    judge = RemoteJudge(server.url, "any", retries=0, concurrency=2)
    said = b'{"error": "credit balance too low \xc2\x9b2J"}' if status == 200 else b"credit balance too low \x1b[2J\x07"
    server.script = lambda body: (status, said, {})
    with pytest.raises(JudgeOutage, match="credit balance too low") as stopped:
        judge.ask(QUESTIONS * (1 if status in (400, 422) else 3))
    with pytest.raises(InputError, match="credit balance too low") as refused:
        RemoteJudge(server.url, "any", retries=0)
    assert str(stopped.value).isprintable() and str(refused.value).isprintable()


def test_questions_that_alone_are_refused_are_ties_and_the_reason_is_said_once(server):
    judge = RemoteJudge(server.url, "any")
    server.script = lambda body: (400, {"error": "filtered"}, {}) if "even" in body["messages"][0]["content"] else YES
    with pytest.warns(UserWarning, match="filtered") as said:
        assert judge.ask(QUESTIONS * 3) + judge.ask(QUESTIONS) == [None] * 12
    assert len(said) == 1


@pytest.mark.filterwarnings("ignore:The judge failed a question")
@pytest.mark.parametrize(
    "reply",
    [
        b"[" * 100_000 + b"]" * 100_000,
        b"null",
        {"choices": [{"message": {"content": 3}}]},
        {
            "choices": [
                {"logprobs": {"content": [{"token": "Yes", "top_logprobs": [{"token": "Yes", "logprob": 1e999}]}]}}
            ]
        },
        *[(429, {}, {"Retry-After": when}) for when in ("Mon, 1 Jan 99999999999999999999 00:00:00", "9" * 400, "-1")],
        (503, {}, {"Retry-After": "1 Jan 2030 00:00:00 +99999999999999999999"}),
    ],
    ids=lambda reply: str(reply)[:60],
)
def test_no_reply_raises(server, reply):
    judge = RemoteJudge(server.url, "any", retries=1)
    server.script = lambda body: reply
    assert judge.ask(QUESTIONS[:1]) == [None]


TEXTS = {
    None: [
        *(
            "I cannot say Yes or No.",
            "The answer is not Yes.",
            "It isn't No.",
            "Yes or No",
            "Yes/No",
            "Yes, or maybe No",
        ),
        *("Neither Yes nor No.", "Yes? Hard to say.", "Is it Yes?", "I don't think the answer is Yes.", "Maybe yes."),
        *("Yes. Wait, the answer is No.", "No, I can't answer that.", "The answer is not: Yes", "Answer: Yes or No"),
        *("It could be Yes, it could be No.", "Some would say yes", "I'm not sure. Yes", "Yes and no."),
    ],
    1.0: [
        *(
            "Yes - both are the same.",
            "The answer is Yes.",
            "<answer>Yes</answer>",
            '{"answer": "Yes"}',
            "They match.\n\nYES",
        ),
        *(
            "Final answer: \\boxed{Yes}",
            "It is not new, so the answer is **Yes**.",
            "Yes. It is unclear why.",
            "I'd say yes.",
        ),
        "[THINK]No.[/THINK]Yes",
    ],
    0.0: [
        "No, no change.",
        "They are not the same so the answer is No.",
        "The doses differ. So, no.",
        "Answer: No, it is not",
    ],
}


@pytest.mark.parametrize(("text", "ruling"), [(text, ruling) for ruling, texts in TEXTS.items() for text in texts])
def test_an_answer_word_counts_only_where_it_is_given_as_the_answer(text, ruling):
    assert read_ruling(completion(text)["choices"][0], ("Yes", "No"), 0.5) == ruling


def test_a_letter_that_ends_a_sentence_is_no_choice():
    texts = ["She has hepatitis B.", "The better fit is B."]
    assert [read_ruling(completion(text)["choices"][0], ("A", "B"), 0.5) for text in texts] == [None, 0.0]


@pytest.mark.parametrize(("models", "name"), [(["only\x1b"], "only\\x1b"), (["a", "b"], "b-2031"), ([], "b-2031")])
def test_the_judge_is_named_as_the_server_names_it(models, name):
    with scripted(models) as running:
        running.script = lambda body: YES | {"model": "b-2031"}
        assert RemoteJudge(running.url, "b").name == name
