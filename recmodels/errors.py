"""User-facing errors, which are printed as one message without a traceback and are never retried."""


class RecmodelsError(Exception):
    """The base class of all expected errors."""


class InputError(RecmodelsError):
    """An input file or a setting is invalid. The message names the file or setting and the cause."""


class TrainingError(RecmodelsError):
    """Training diverged, or its estimated memory exceeds the limit."""
