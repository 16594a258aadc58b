"""A digest of safetensors files that reads a sample of every tensor, so that it takes no time at any size."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from minirl.errors import InputError

SPANS, SPAN_BYTES = 16, 16384  # read from each tensor, evenly from its start to its end. A smaller one is read whole


def weights_digest(paths: Sequence[Path]) -> str:
    """The same wherever the files lie, and however the tensors are sharded."""
    lines: list[str] = []
    for path in paths:
        try:
            lines += _tensor_digests(path)
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is damaged or incomplete ({error}). Fetch it again.") from error
    return hashlib.sha256("\n".join(sorted(lines)).encode()).hexdigest()


def _tensor_digests(path: Path) -> Iterator[str]:
    with path.open("rb") as file:
        header_bytes = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(min(header_bytes, path.stat().st_size)))
        header.pop("__metadata__", None)
        for name, entry in header.items():
            start, end = (8 + header_bytes + offset for offset in entry["data_offsets"])
            span = min(SPAN_BYTES, end - start)
            digest = hashlib.sha256()
            for place in sorted({start + (end - start - span) * index // (SPANS - 1) for index in range(SPANS)}):
                file.seek(place)
                digest.update(file.read(span))
            yield f"{name} {entry['dtype']} {entry['shape']} {digest.hexdigest()}"
