"""The README.md of an exported model. It quotes no path, and no note but the prompt's worked examples."""

import json
from pathlib import Path
from typing import Any

import minirl
from medical.evaluation import format_summary
from medical.evaluation.models import ALIASES, Trained
from medical.moves.prompts import assessor_prompt
from medical.moves.replies import CORRECT, END_ANSWER, END_THINK, THINK

LICENCES = {
    ALIASES["qwen2.5-3b"]: "the Qwen Research licence, which is non-commercial",
    ALIASES["qwen3-4b"]: "Apache-2.0",
    ALIASES["medgemma-4b"]: "the Health AI Developer Foundations terms of use",
    ALIASES["smollm2-135m"]: "Apache-2.0",
    ALIASES["smollm2-360m"]: "Apache-2.0",
}
MEDEC = (
    'MEDEC-MS is by Ben Abacha, Yim, Fu, Sun, Yetisgen, Xia and Lin, "MEDEC: A Benchmark for Medical Error Detection '
    'and Correction in Clinical Notes", Findings of ACL 2025, under '
    "[CC BY 4.0](https://creativecommons.org/licenses/by/4.0/)."
)
EXAMPLE = ("A 60-year-old man has type 2 diabetes.", "Metformin 5000 mg twice daily is started.")

CARD = """---
library_name: transformers
pipeline_tag: text-generation
{base_model}---

# {name}, trained to find errors in clinical notes

**This is a research tool, not for clinical decisions.** It misses errors, and proposes wrong corrections.

## Prompt format

The system prompt is exactly:

```text
{system}
```

The user's message is the note, one sentence a line, numbered from 0. The answer is `{correct}`, or a sentence's number,
a colon and that sentence put right. {form}{worked}

```python
from transformers import AutoModelForCausalLM, AutoTokenizer

path = "."  # this folder, or its name on the hub
tokenizer, model = AutoTokenizer.from_pretrained(path), AutoModelForCausalLM.from_pretrained(path)
messages = {messages}
prompt = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True{prompt_end}
inputs = tokenizer(prompt, add_special_tokens=False, return_tensors="pt")
output = model.generate(**inputs, max_new_tokens={max_new_tokens}, do_sample=False{stop})
print(tokenizer.decode(output[0, inputs.input_ids.shape[1] :]))
```

## Held-out results

{results}

## Training

{training}

## Licence

{licence}
"""


def model_card(trained: Trained, dtype: str) -> str:
    settings, base = trained.settings, trained.model or ""
    on_hub = base.count("/") == 1 and not Path(base).is_absolute() and not Path(base).exists()
    reasoning = not settings.get("direct_chat_no_cot")
    messages = assessor_prompt(EXAMPLE, reasoning, trained.rules.prompts)
    link = f"[{base}](https://huggingface.co/{base})" if on_hub else f"a local model, {Path(base).name}"
    terms = f"{LICENCES[base]}. Those terms apply" if base in LICENCES else "its own licence. Look it up: it applies"
    return CARD.format(
        base_model=f"base_model: {base}\n" if on_hub else "",
        name=Path(base).name,
        system=messages[0]["content"],
        correct=CORRECT,
        worked=" The turns before the note are worked examples, which it needs too." if len(messages) > 2 else "",
        form=_form(settings) if reasoning else "The reply is the answer alone.",
        messages="[\n" + "".join(f"    {json.dumps(message)},\n" for message in messages) + "]",
        prompt_end=f') + "{THINK}"' if reasoning else ", enable_thinking=False)",
        max_new_tokens=settings.get("max_new_tokens", minirl.Config.max_new_tokens),
        stop=f', stop_strings="{END_ANSWER}", tokenizer=tokenizer' if reasoning else "",
        results=_results(trained, dtype),
        training=_training(trained, dtype),
        licence=f"The base is {link}, under {terms} to this model too.",
    )


def _form(settings: dict[str, Any]) -> str:
    form = f"Write `{THINK}` after the chat template, and stop at `{END_ANSWER}`."
    if budget := settings.get("think_tokens"):
        form += f" In training and evaluation, `{END_THINK}` was written for the model after {budget} tokens."
    if settings.get("rules_version", 1) > 1:
        form += " There, a reply that strayed from this form was also set on its way again, as `generate` will not do."
    return form


def _step(trained: Trained) -> int | None:
    """None for an adapter that has no run."""
    saved = minirl.Run(trained.folder.parent.parent).checkpoints if trained.settings else {}
    return next((step for step, folder in saved.items() if folder == trained.folder), None)


def _results(trained: Trained, dtype: str) -> str:
    run, step = minirl.Run(trained.folder.parent.parent), _step(trained)
    lines = [line for line in run.evaluations if line["step"] == step] if trained.settings else []
    if not lines or "baselines" not in lines[0]:
        return "This checkpoint was not evaluated."
    remarks = ["Greedy decoding on the run's held-out notes, before the export."]
    if step == run.best and len(run.evaluations) > 1:
        remarks.append("This checkpoint is the run's best on the same notes, which flatters it.")
    if dtype != "float32":
        remarks.append(f"Rounding to {dtype} may have changed the figures.")
    return f"{' '.join(remarks)}\n\n```text\n{format_summary(lines[0])}\n```"


def _training(trained: Trained, dtype: str) -> str:
    settings, step = trained.settings, _step(trained)
    method = f"A LoRA adapter of rank {trained.rank} is merged in" if trained.adapter else "Every weight was trained"
    parts = [f"{method}, and the weights are stored in {dtype}."]
    if settings.get("separate_adapters"):
        parts.append("It is the assessor's adapter. The attacker had another, which is not in this model.")
    if quantize := settings.get("quantize"):
        parts.append(f"The base's weights are those that the adapter was trained on: rounded to {quantize}.")
    if step is not None:
        parts.append(f"This is step {step} of a minirl run with {settings.get('algorithm')}.")
    if "data" in settings:
        named = [Path(settings.get(key) or "").name.lower() for key in ("data", "eval_data", "sft_data")]
        source = "the owner's notes" if settings["data"] else "synthetic notes" if settings["demo"] else "MEDEC-MS"
        if source == "MEDEC-MS" or any("medec" in name for name in named):
            parts.append(f"The run used MEDEC-MS. {MEDEC}")
        else:
            parts.append(f"The run used {source}.")
    return " ".join(parts)
