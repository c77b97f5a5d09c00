"""The errors that the command line prints in one line."""

import errno

# torch reports a failed allocation as a RuntimeError, which only its text tells apart.
_ALLOCATION_FAILURES = "can't allocate memory", "not enough memory", "out of memory", "bad_alloc"


class UsageError(ValueError):
    """A mistake that the user can put right. The command line prints it without a traceback."""


def is_out_of_memory(error: BaseException) -> bool:
    """Whether Python, the operating system or torch refused an allocation."""
    if isinstance(error, RuntimeError):
        return any(text in str(error) for text in _ALLOCATION_FAILURES)
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    return isinstance(error, MemoryError)
