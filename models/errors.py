"""The base class of expected failures in `models`, which cannot import `stream.errors`."""


class ModelInputError(ValueError):
    """A model file, a device or a training set cannot be used. The message names the cause and is shown verbatim."""
