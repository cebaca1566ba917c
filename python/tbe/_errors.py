"""These are the exceptions that stand for the library's status codes."""

import logging
from collections.abc import Sequence

log = logging.getLogger("tbe")


class Error(Exception):
    """This is the base class of all the failures that the library reports."""


class InvalidArgumentError(Error, ValueError):
    """The input is wrong. For example, offsets decrease, or a row does not fit its format."""


class BadIdError(Error, IndexError):
    """An id is outside its table."""


class DamagedFileError(Error, ValueError):
    """A model file is cut short or fails its checksums, or a cluster has lost rows."""


class ResourceExhaustedError(Error):
    """Memory, disk space or the room of a keyed table ran out."""


class UnavailableError(Error, RuntimeError):
    """The GPU is not usable, or no server answers at an address."""


class DeadlineExceededError(Error, TimeoutError):
    """A cluster did not answer in time."""


class FailedPreconditionError(Error, RuntimeError):
    """The call is not possible in the present state, such as an update of read-only rows."""


class AbortedError(Error, RuntimeError):
    """A swap, a commit or a rollback would undo an update, or another change came in its way."""


class NotFoundError(Error, FileNotFoundError):
    """There is no such file, or nothing is published at an address."""


class PermissionDeniedError(Error, PermissionError):
    """The file system or a cluster's server has refused access."""


_BY_STATUS: dict[int, type[Error]] = {
    3: InvalidArgumentError,
    4: DeadlineExceededError,
    5: NotFoundError,
    7: PermissionDeniedError,
    8: ResourceExhaustedError,
    9: FailedPreconditionError,
    10: AbortedError,
    11: BadIdError,
    14: UnavailableError,
    15: DamagedFileError,
    16: PermissionDeniedError,
}


def from_status(status: int, message: bytes) -> Error:
    return _BY_STATUS.get(status, Error)(message.decode(errors="backslashreplace"))


def choice(what: str, value: str, choices: Sequence[str]) -> int:
    """Returns the position of `value` among `choices`, or raises a ValueError that lists them."""
    if value not in choices:
        raise ValueError(f"unknown {what} {value!r}: use one of {', '.join(choices)}")
    return choices.index(value)
