"""Fetching from the Hugging Face hub. A refusal is passed on in the hub's own words, with the advice that fits it."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import errors
from tqdm import tqdm

from minirl.errors import InputError
from minirl.model.architecture import UNQUANTISED
from minirl.terminal import one_line


def fetch_snapshot(name: str, revision: str | None, patterns: Sequence[str]) -> Path:
    """The folder that holds the files. It is named after its commit."""
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name) or Path(name).exists():
        raise InputError(f'"{name}" is neither a model\'s folder nor a hub name such as Qwen/Qwen2.5-3B-Instruct.')
    with _explained(name):
        # A file first: a gated model lists its files to anyone, and refuses only when one is fetched.
        huggingface_hub.hf_hub_download(name, "config.json", revision=revision)
        options: dict[str, Any] = {"revision": revision, "allow_patterns": list(patterns), "tqdm_class": _NoBar}
        return Path(huggingface_hub.snapshot_download(name, **options))


def fetch_file(name: str, commit: str, file: str) -> None:
    """Into the commit's folder, if the hub has it."""
    with _explained(name), suppress(errors.RemoteEntryNotFoundError):
        huggingface_hub.hf_hub_download(name, file, revision=commit)


class _NoBar(tqdm):
    """The hub's client draws its bars even when every file is cached."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options | {"disable": True})


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub's client, and the HTTP library under it, share no base class
        # The client hides most refusals behind an error of its own, which blames the connection.
        refusal = next((e for e in (error, error.__cause__) if isinstance(e, errors.HfHubHTTPError)), None)
        if refusal:
            raise InputError(_refusal(name, refusal)) from error
        reason = one_line(error.__cause__ or error, 200) or type(error).__name__
        raise InputError(
            f'"{name}" is not a folder, and could not be fetched from the Hugging Face hub ({reason}). '
            "Check the name and the connection."
        ) from error


def _refusal(name: str, error: errors.HfHubHTTPError) -> str:
    status, said = error.response.status_code, one_line(error.server_message or "")
    answer = f'The Hugging Face hub answered {status}: "{said}"' if said else f"The Hugging Face hub answered {status}."
    access = f"accept its terms at https://huggingface.co/{name}, then run `hf auth login` or set HF_TOKEN"
    if status == 403 and "token" in said.lower():
        advice = "Change your token's permissions at https://huggingface.co/settings/tokens."
    elif isinstance(error, errors.GatedRepoError):
        return f"{name} is gated. {answer} To get access, {access}."
    elif isinstance(error, errors.RevisionNotFoundError):
        advice = "Check the revision: it is a branch, a tag or a commit."
    elif isinstance(error, errors.RemoteEntryNotFoundError):
        advice = f"It has no config.json. If it is an adapter, give its base model. If it is GGUF: {UNQUANTISED}"
    elif isinstance(error, errors.RepositoryNotFoundError) or status == 401:
        advice = f"Check the name. If the model is gated or private, {access}."
    else:
        advice = "Try again later." if status == 429 or status >= 500 else "Check your access to it, and any proxy."
    return f'"{name}" is not a folder, and could not be fetched. {answer} {advice}'
