"""The expected failures of `stream` and `services`. Any other exception is a bug, reported with its traceback.

`services/cli/errors.py` maps them to an exit code, and `services/api/errors.py` to an HTTP status.
"""


class ExpectedError(Exception):
    """A failure that the user can fix. The message names the cause and is shown verbatim."""


class InputError(ExpectedError, ValueError):
    """Invalid data, settings or request from the user.

    It is a ValueError so that msgspec and pydantic report it as a validation error when a validator raises it.
    """
