"""What the judge's client and its server agree on: where the key comes from, and which hosts are this machine."""

import ipaddress
import os

from minirl.errors import InputError

KEY_VARIABLE = "MINIRL_JUDGE_API_KEY"  # never a flag or a setting: those are saved in the run and seen by `ps`


def api_key(variable: str = KEY_VARIABLE) -> str | None:
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{variable} holds characters that cannot be sent in an HTTP header.")
    return key or None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
