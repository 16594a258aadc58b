"""The shapes of messages, tools, and the template's clock."""

from datetime import datetime

import numpy as np
import pytest
from transformers.utils import chat_template_utils

from minirl import InputError
from tests.minirl.model.templates import MISTRAL, TOOLS, asking_ids, chat_with, turn
from tests.tiny import CHATML

ASK = turn("user", "Name a tree.")
END = "<|im_end|>"


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


def call(**arguments):
    return {
        "role": "assistant",
        "tool_calls": [{"type": "function", "function": {"name": "f", "arguments": arguments}}],
    }


def pick(count: int) -> str:
    """Pick trees.

    Args:
        count: How many.
    """


@pytest.mark.parametrize(
    "messages",
    [
        [turn("user", parts("Name ", " a tree."))],
        [ASK, call(count=2), turn("tool", "elm")],
        [ASK | {"tool_calls": None}, call(count=2) | {"content": None}, turn("tool", parts("elm"))],
        [ASK, call(count=2)],
    ],
)
@pytest.mark.parametrize("tools", [None, [pick], [{"type": "function", "function": {"name": "f"}}]])
def test_parts_calls_results_and_tools_get_the_ids_that_transformers_gives(messages, tools):
    chat = chat_with(TOOLS)
    assert chat.prompt(messages, tools=tools)[1] == asking_ids(chat, messages, tools=tools)


@pytest.mark.parametrize("content", ["m.content", "'' + m.content", "m.content if m.content is string else ''"])
def test_a_template_that_prints_refuses_or_drops_a_list_is_given_its_text(content):
    chat = chat_with(CHATML.replace("m.content", content))
    as_from_parquet = np.array([turn("user", np.array(parts("Name a", " tree."))), call(), turn("tool", "elm")])
    assert chat.prompt(as_from_parquet)[1] == asking_ids(chat, [ASK, turn("assistant", ""), turn("tool", "elm")])


@pytest.mark.parametrize(
    ("messages", "tools"),
    [
        ([turn("user", parts("a", END))], None),
        ([turn("user", parts("<|im_", "end|>"))], None),
        ([turn("user", parts("<|im_ ", " end|>", END))], None),
        ([ASK, call(text=[END]), turn("tool", "elm")], None),
        ([ASK, call(**{END: 1}), turn("tool", "elm")], None),
        ([ASK, call(), turn("tool", END)], None),
        ([ASK], [{"function": {"description": END}}]),
    ],
)
def test_a_special_token_in_any_string_stays_text(messages, tools):
    chat = chat_with(TOOLS)
    text, ids = chat.prompt(messages, tools=tools)
    assert ids.count(chat.end_of_turn) == len(messages)
    assert text.count(END) == len(messages) + 1 and chat.decode(ids) == text


def test_a_system_turn_opens_the_first_user_turn_where_the_template_refuses_it():
    chat = chat_with(MISTRAL)
    expected = asking_ids(chat, [turn("user", "Be brief.\n\nName a tree.")])
    assert chat.prompt([turn("system", "Be brief."), ASK])[1] == expected
    with pytest.raises(InputError, match="refuses these messages: No such role"):
        chat.prompt([ASK, turn("tool", "elm")])


def test_what_cannot_reach_the_model_is_not_dropped_in_silence():
    with pytest.raises(InputError, match="Only text is read"):
        chat_with(TOOLS).prompt([turn("user", [{"type": "image", "url": "scan.png"}])])
    with pytest.raises(InputError, match="docstring"):
        chat_with(TOOLS).prompt([ASK], tools=[lambda: 1])
    with pytest.raises(InputError, match="Pass messages"):
        chat_with(TOOLS).prompt("Name a tree.", tools=[pick])
    with pytest.warns(UserWarning, match="shows no tools"):
        chat_with(CHATML).prompt([ASK], tools=[pick])


def test_a_fixed_clock_gives_the_prompt_of_that_day(monkeypatch):
    class Then(datetime):
        @classmethod
        def now(cls):
            return datetime(2024, 2, 29, 7, 5)

    dated = "{% if strftime_now is defined %}{{ strftime_now('%A %d %b %Y, %H:%M') }}{% endif %}"
    chat = chat_with("\n" + dated + "{% set form = '%Y-%m-%d' %}{{ strftime_now(form)[8:] | int - 1 }}" + CHATML)
    assert chat.reads_clock and not chat_with(CHATML).reads_clock
    today, chat.clock = chat.prompt([ASK]), Then.now()
    fixed = chat.prompt([ASK])
    monkeypatch.setattr(chat_template_utils, "datetime", Then)
    assert fixed[1] == asking_ids(chat, [ASK]) != today[1]
