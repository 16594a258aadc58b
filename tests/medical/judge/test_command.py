import json
import re

from tests.medical.cli.conftest import alone  # noqa: F401
from tests.medical.cli.world import PAIRS, refusal, succeeds, write_lines
from tests.minirl.judge.servers import completion, scripted


def test_audit_judge_gives_the_auc_and_the_cost_with_reasoning_and_without(tiny, tmp_path):
    words = ["--judge", tiny(), "--data", write_lines(tmp_path / "notes.jsonl", PAIRS[:1]), "--min-answer-mass", 0]
    words += ["--drop-questions", "meaning,fit,correction", "--judge-think-tokens", 2]
    printed = succeeds("audit-judge", *words).out
    assert re.search(r"AUC of realism +[01]\.\d\d +[01]\.\d\d\nSeconds .*\nTokens of reasoning +0 +6\n", printed)
    assert "no question" in refusal("audit-judge", *words, "--drop-questions", "meaning,fit,realism,correction")


def test_a_server_that_is_right_only_after_reasoning_shows_that(tmp_path):
    def script(body):
        thinks = body["chat_template_kwargs"]["enable_thinking"]
        differ = thinks and "500 mg" in body["messages"][-1]["content"]
        reasoning = [{"<think>": 1}, {"</think>": 1}] if thinks else []
        return completion(top=[*reasoning, {"No": 0.8, "Yes": 0.2} if differ else {"Yes": 0.8, "No": 0.2}])

    words = ["--data", write_lines(tmp_path / "notes.jsonl", PAIRS), "--drop-questions", "fit,realism", "--json"]
    with scripted() as server:
        server.script = script
        report = json.loads(succeeds("audit-judge", *words, "--judge-url", server.url, "--judge-think-tokens", 9).out)
    assert [(report[name]["auc"], report[name]["auc_at_once"]) for name in ("meaning", "correction")] == [(1, 0.5)] * 2
    assert 0.2 < report["meaning"]["fitted"]["meaning_floor"] < report["meaning"]["fitted"]["meaning_threshold"] < 0.8


def test_the_audit_asks_in_the_wording_of_a_prompts_file(tmp_path):
    (prompts := tmp_path / "prompts.toml").write_text('[judge]\nrealism = ["Hello!", "No", "Real? {first}"]\n')
    words = ["--data", write_lines(tmp_path / "notes.jsonl", PAIRS[:1]), "--prompts", prompts]
    with scripted() as server:
        succeeds("audit-judge", *words, "--judge-url", server.url)
    asked = [[message["content"] for message in request["messages"]] for request in server.requests]
    assert ["Hello!", "No", "Real? Aspirin 500 mg is administered."] in asked
