"""These functions open a model by its path or address, and remove one from a cluster.

An address might hold a password, so they never keep one or repeat it in a message.
"""

from __future__ import annotations

import math
import os
import re
from typing import TypeAlias

from tbe import _native
from tbe._interrupts import interruptibly
from tbe._settings import Settings

Path: TypeAlias = str | bytes | os.PathLike[str]


def encode_path(path: Path) -> bytes:
    encoded = os.fsencode(path)
    if re.match(rb"(?i)(redis|valkey)s?:/(?!/)", encoded):
        raise ValueError("an address needs its two slashes, of which pathlib drops one: pass a str")
    return encoded


def unpublish(address: str, *, deadline: float = 5.0, skip_replica_wait: bool = False) -> None:
    """Removes a name from a Valkey or Redis cluster, and deletes all its versions.

    The lookups of models that were loaded from that address then fail. If the cluster has nothing
    under the name, this raises FileNotFoundError. The arguments are those of `Model.publish`.
    """
    if not 0 < deadline <= 86400:
        raise ValueError("`deadline` is in seconds, up to a day")
    deadline_ms = math.ceil(deadline * 1000)
    interruptibly(lambda: _native.unpublish(encode_path(address), deadline_ms, skip_replica_wait))


def open_model(path: Path, settings: Settings, verify: bool) -> _native.Model:
    """Opens a model. The rows of a file stay there until an engine reads them."""
    return _native.load(
        encode_path(path),
        not verify,
        settings.map,
        settings.threads,
        math.ceil(settings.remote_deadline * 1000),
        settings.remote_cache_bytes,
    )
