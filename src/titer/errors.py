"""Errors that users see as one message and an exit status."""


class TiterError(Exception):
    """The work failed. The message says why and what to do."""

    exit_status = 1


class InputError(TiterError):
    """Something the user gave is wrong. The message names the file, the place and the cause."""

    exit_status = 2
