"""What a request asks for. Servers differ in what they take, so the client learns from their refusals."""

from typing import Any

from minirl.judge.remote.client import Response

ANSWER_TOKENS = 32  # a reply that may be no longer than this has no room to reason
REFUSED = (400, 403, 422)
TEMPLATE_SWITCH, EFFORT = "chat_template_kwargs", "reasoning_effort"  # vLLM's and llama.cpp's; Ollama's and OpenAI's


def first_options(model: str, max_tokens: int, think_tokens: int) -> dict[str, Any]:
    max_tokens = max(max_tokens, think_tokens + ANSWER_TOKENS) if think_tokens else max_tokens
    return {"model": model, "max_tokens": max_tokens, "temperature": 0, "logprobs": True, "top_logprobs": 20}


def reasoning_switches(max_tokens: int, think_tokens: int) -> list[dict[str, Any]]:
    """The fields that turn reasoning on or off, from all of them to none. A server may refuse any, unnamed."""
    if think_tokens:
        return [{TEMPLATE_SWITCH: {"enable_thinking": True}}, {}]
    if max_tokens > ANSWER_TOKENS:  # room was left for the model to do as it does by default
        return [{}]
    template, effort = {TEMPLATE_SWITCH: {"enable_thinking": False}}, {EFFORT: "none"}
    return [template | effort, template, effort, {}]


def refuses_switch(response: Response) -> bool:
    """Whether fewer switches might help. Some servers answer an unknown field with a 500 that names it."""
    named = TEMPLATE_SWITCH in response.problem or EFFORT in response.problem
    return response.status in REFUSED or (response.status == 500 and named)


def mended(options: dict[str, Any], response: Response) -> dict[str, Any] | None:
    """The options without what the refusal names. None if it names none of them."""
    refused = response.problem.lower()
    if response.status not in REFUSED:
        return None

    def without(*names: str) -> dict[str, Any]:
        return {name: value for name, value in options.items() if name not in names}

    if "max_completion_tokens" in refused and "max_tokens" in options:
        return without("max_tokens") | {"max_completion_tokens": options["max_tokens"]}
    if "logprobs" in refused and options.get("top_logprobs", 0) > 5:
        return options | {"top_logprobs": 5}
    if "logprobs" in refused and "logprobs" in options:
        return without("logprobs", "top_logprobs")
    if "temperature" in refused and "temperature" in options:
        return without("temperature")
    return None
