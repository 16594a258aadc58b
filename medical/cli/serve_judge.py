"""Serve a judge model over OpenAI's chat completions protocol, for `train --judge-url`."""

import argparse
from dataclasses import asdict, dataclass, replace

from medical.cli.flags import add_flags, given
from medical.evaluation.models import model_name
from minirl import check_settings, setting
from minirl.judge import KEY_VARIABLE, serve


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
    settings = ServerSettings(**given(args, ServerSettings))
    serve(**asdict(replace(settings, model=model_name(settings.model))))
