"""Which items belong together."""

from collections import defaultdict
from collections.abc import Hashable, Iterable


def members_by(keys: Iterable[Hashable | None]) -> list[list[int]]:
    """The indices that share each key, leaving out those whose key is None."""
    members = defaultdict(list)
    for index, key in enumerate(keys):
        if key is not None:
            members[key].append(index)
    return list(members.values())
