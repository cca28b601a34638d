"""A seeded order for the built-in texts."""

import hashlib
from collections.abc import Collection

from titer.errors import InputError


def shuffled_prefix(texts: Collection[str], count: int, seed: int, noun: str) -> list[str]:
    """The first `count` texts of one order, which is the same in every Python version."""
    if not 0 <= count <= len(texts):
        raise InputError(
            f"{count:,} {noun} are needed, but {len(texts):,} are built in; "
            "ask for fewer, or give a file of your own"
        )
    return sorted(texts, key=lambda text: hash_of(f"{seed} {text}"))[:count]


def hash_of(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest())
