"""Failures that are shown as a message, never as a traceback."""

import errno


class UserError(Exception):
    """A step or a command cannot go on. The message says where, what, and what to do."""

    exit_status = 1


class UsageError(UserError):
    """The recipe or the command line is wrong, or names an input that does not exist."""

    exit_status = 2


class WiringError(UserError):
    """An input is of the right kind, but of a variant that the step cannot take."""

    def __init__(self, message: str, parameter: str) -> None:
        super().__init__(message)
        self.parameter = parameter


class Unreachable(UserError):
    """A server did not answer, so nothing is known about what it holds."""


class ItemError(UserError):
    """One item of `Step.map_items` is bad. The others go on."""


def describe_os_error(error: OSError) -> str:
    where = f"{error.filename}: " if error.filename else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"{where}the disk is full. Free some space and run again: finished work is kept."
    return f"{where}{error.strerror or error}."
