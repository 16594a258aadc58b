"""Serve a judge model over OpenAI's chat completions protocol, for `train --judge-url`."""

import argparse
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

import minirl
from medical.cli.flags import add_flags, given
from medical.judge.address import KEY_VARIABLE, api_key, is_loopback
from medical.judges import needs_remote_extra
from medical.models import model_name
from minirl import InputError, check_settings, setting


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    model: str = setting("medgemma-4b", "an alias, a hub name or a folder")
    quantize: str | None = setting(None, "store the weights in 4 bits", choices=("nf4",))
    host: str = setting("127.0.0.1", f"any host beyond this machine needs a key in {KEY_VARIABLE}")
    port: int = setting(8000, "0 takes a free one", least=0, most=65535)
    max_pending: int = setting(256, "requests in hand; more get a 429", least=1)
    max_prompt_tokens: int = setting(8192, "a longer prompt gets a 413", least=1)
    device: str = setting("auto", "where the model runs", choices=("auto", "cpu", "cuda"))

    def __post_init__(self) -> None:
        check_settings(self)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, "settings", ServerSettings)


def run(args: argparse.Namespace) -> None:
    settings, key = ServerSettings(**given(args, ServerSettings)), api_key()
    if not key and not is_loopback(settings.host):
        raise InputError(f"--host {settings.host} is open to other machines, so it needs a key. Set {KEY_VARIABLE}.")
    with needs_remote_extra():
        import uvicorn

        from medical.judge.server import make_app
    files = minirl.find_model(model_name(settings.model))
    if not files.chat.has_template:
        raise InputError(f"{files.name} has no chat template. Use its instruction-tuned version.")

    ipv6 = ":" in settings.host
    try:  # before the weights load, so that a port in use is known at once
        family = socket.AF_INET6 if ipv6 else socket.AF_INET
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise InputError(f"Cannot listen there: {error.strerror}. Choose another --port or --host.") from error
    with listener:
        with _no_thread_pool():
            model = minirl.load(files, quantize=settings.quantize, backend=minirl.Backend.choose(settings.device))
        app = make_app(model, key, settings.max_pending, settings.max_prompt_tokens)
        host = f"[{settings.host}]" if ipv6 else settings.host
        print(f"Serving {model.name} at http://{host}:{listener.getsockname()[1]}", flush=True)
        uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])


@contextmanager
def _no_thread_pool() -> Iterator[None]:
    """The model will run in another thread. OpenMP keeps a pool for each that computes, and an idle one slows all."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
