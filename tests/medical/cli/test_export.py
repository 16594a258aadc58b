import errno
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import transformers
from torch.testing import assert_close

import minirl
from medical.evaluation import format_summary
from medical.evaluation.models import find_trained
from medical.moves.prompts import assessor_prompt
from medical.moves.wording import WORKED
from medical.report.model_card import EXAMPLE, model_card
from minirl.model import saving
from tests.medical.cli.conftest import alone, world  # noqa: F401
from tests.medical.cli.world import command, contents, refusal, succeeds
from tests.minirl.core.toy import fresh, train
from tests.tiny import FAMILIES, load_tiny, oracle, oracle_logprobs, packed_logprobs, ragged_pairs

NO_THINKING = "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"  # as in Qwen3's template


def distance(folder, policy):
    model, pairs = oracle(folder), ragged_pairs()
    theirs = torch.cat([oracle_logprobs(model, *pair, vocabulary=policy.vocabulary) for pair in pairs])
    return (theirs - torch.cat(packed_logprobs(policy, pairs))).abs().mean().item()


@pytest.fixture(scope="module")
def run(world, tmp_path_factory):  # noqa: F811
    folder = tmp_path_factory.mktemp("export") / "run"
    succeeds("train", *world.quick, "--warm-start-steps", 2, "--eval-samples", 2, "--out", folder)
    return minirl.Run(folder)


@pytest.mark.parametrize("family", FAMILIES)
def test_in_transformers_an_export_is_far_closer_to_the_adapted_model_than_the_base_is(tiny, family):
    policy = fresh(base := tiny(family))
    train(base, "run", policy=policy, max_steps=2, learning_rate=1e-4, warmup_steps=0)  # a small update
    succeeds("export", "run", "model")
    assert distance("model", policy) < 0.01 * distance(base, policy)
    ours, theirs = (transformers.AutoTokenizer.from_pretrained(folder) for folder in ("model", base))
    assert ours.apply_chat_template(assessor_prompt(EXAMPLE)) == theirs.apply_chat_template(assessor_prompt(EXAMPLE))
    assert set(transformers.GenerationConfig.from_pretrained("model").eos_token_id) == policy.chat.stop_ids


def test_an_export_of_a_bf16_base_loads_in_the_dtype_that_was_asked_for(tiny):
    oracle(tiny("gemma3"), torch.bfloat16).save_pretrained(base := shutil.copytree(tiny("gemma3"), "base"))
    load_tiny(base).lora.save(Path("adapter"), str(Path(base).resolve()))
    succeeds("export", "adapter", "exact")
    succeeds("export", "adapter", "small", "--dtype", "bfloat16")
    exact, small = (transformers.AutoModelForCausalLM.from_pretrained(folder) for folder in ("exact", "small"))
    assert {weight.dtype for weight in exact.parameters()} == {torch.float32}
    assert_close(small.state_dict(), exact.bfloat16().state_dict(), atol=0, rtol=0)


def test_the_card_has_the_prompt_the_results_and_no_path(run, world):  # noqa: F811
    assert str(run.checkpoints[run.best]) in succeeds("export", run.folder, "new/model").err
    card = Path("new/model/README.md").read_text()
    assert assessor_prompt(EXAMPLE)[0]["content"] in card and "not for clinical decisions" in card
    assert format_summary(run.evaluations[run.best]) in card
    assert "MEDEC" not in card and str(world.model.parent) not in card and str(run.folder) not in card


def test_the_card_names_the_bases_licence_and_credits_medec(run):
    trained = find_trained(str(run.folder))
    default = replace(trained, model="Qwen/Qwen2.5-3B-Instruct", settings=trained.settings | {"data": None})
    for words in ("base_model: Qwen/Qwen2.5-3B-Instruct", "non-commercial", "Ben Abacha", "CC BY 4.0"):
        assert words in model_card(default, "float32")


@pytest.mark.parametrize("direct", [False, True])
def test_the_cards_snippet_gives_the_reply_that_minirl_gives(run, monkeypatch, capsys, direct):
    succeeds("export", run.folder, "model")
    monkeypatch.chdir("model")
    Path("chat_template.jinja").write_text(Path("chat_template.jinja").read_text() + NO_THINKING)
    trained = find_trained(str(run.folder))
    card = model_card(replace(trained, settings=trained.settings | {"direct_chat_no_cot": direct}), "float32")
    exec(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1], names := {})

    policy, prompt = minirl.load(".", backend=minirl.Backend()), assessor_prompt(EXAMPLE, not direct, WORKED)
    ((reply,),) = policy.sample([prompt], max_new_tokens=8, temperature=0, prefill="" if direct else "<think>")
    assert reply.prompt.endswith("assistant\n<think>\n\n</think>\n\n" if direct else "assistant\n<think>")
    assert names["output"][0].tolist() == [*reply.prompt_ids, *reply.token_ids]


def test_a_template_that_only_a_processor_would_find_reaches_the_tokenizer(tiny):
    base = Path(shutil.copytree(tiny("gemma3"), "base"))
    template = (base / "chat_template.jinja").read_text()
    (base / "chat_template.jinja").unlink()
    (base / "chat_template.json").write_text(json.dumps({"chat_template": template}))
    load_tiny(base).save("model")
    assert transformers.AutoTokenizer.from_pretrained("model").chat_template == template
    with pytest.raises(minirl.InputError, match="not an empty folder"):
        load_tiny(base).save(base)


def test_nothing_is_overwritten_or_left_half_written(run, tiny, monkeypatch):
    def full(*args, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    Path("taken").mkdir()
    Path("taken/mine").write_text("mine")
    before = contents(Path())
    assert "not an empty folder" in refusal("export", run.folder, "taken")
    assert "not an empty folder" in refusal("export", run.folder, "taken/mine")
    assert "cannot be written" in refusal("export", run.folder, "taken/mine/model")
    assert "is not a run" in refusal("export", tiny(), "model")
    with monkeypatch.context() as patch:
        patch.setattr(saving, "save_file", full)
        assert command("export", run.folder, "model").code == 1
    assert contents(Path()) == before
    Path("empty").mkdir()
    succeeds("export", run.folder, "empty")
    assert len({path.stat().st_mode for path in Path("empty").iterdir()}) == 1
