"""The library's statuses as exceptions."""

import logging
from collections.abc import Sequence

log = logging.getLogger("tbe")


class Error(Exception):
    """A failure that the library reported."""


class InvalidArgumentError(Error, ValueError):
    """Such as offsets that fall, or a row that its format cannot hold."""


class BadIdError(Error, IndexError):
    """An id outside its table."""


class DamagedFileError(Error, ValueError):
    """A model file that is cut short or fails its checksums."""


class ResourceExhaustedError(Error):
    """Memory, disk space or the room of a keyed table ran out."""


class UnavailableError(Error, RuntimeError):
    """The GPU is not usable, or no server answers at an address."""


class DeadlineExceededError(Error, TimeoutError):
    """Remote rows did not come in time."""


class FailedPreconditionError(Error, RuntimeError):
    """Such as an update of read-only rows, or the capture of a lookup in host tables."""


class NotFoundError(Error, FileNotFoundError):
    """There is no such file, or nothing is published at an address."""


class PermissionDeniedError(Error, PermissionError):
    pass


_BY_STATUS: dict[int, type[Error]] = {
    3: InvalidArgumentError,
    4: DeadlineExceededError,
    5: NotFoundError,
    7: PermissionDeniedError,
    8: ResourceExhaustedError,
    9: FailedPreconditionError,
    11: BadIdError,
    14: UnavailableError,
    15: DamagedFileError,
    16: PermissionDeniedError,
}


def from_status(status: int, message: bytes) -> Error:
    return _BY_STATUS.get(status, Error)(message.decode(errors="backslashreplace"))


def raise_first(faults: Sequence[Error]) -> None:
    for fault in faults[1:]:
        log.warning("another lookup failed too: %s", fault)
    if faults:
        raise faults[0]


def choice(what: str, value: str, choices: Sequence[str]) -> int:
    """The position of `value` among `choices`."""
    if value not in choices:
        raise ValueError(f"unknown {what} {value!r}: use one of {', '.join(choices)}")
    return choices.index(value)
