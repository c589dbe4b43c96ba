"""snug's failures. Where llama-cpp-python raises ValueError, they are one too."""

from collections.abc import Mapping
from typing import Any


class SnugWarning(UserWarning):
    """Something that was asked for has no effect, or was lowered."""


class SnugError(Exception):
    """`figures` is the failure as the C API gives it."""

    def __init__(self, message: str, figures: Mapping[str, Any] | None = None):
        super().__init__(message)
        self.figures = dict(figures or {})

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.figures)


class InvalidRequest(SnugError, ValueError):
    """A setting or an argument makes no sense, or the model cannot do what it asks."""


class ModelNotFound(SnugError, ValueError):
    """There is no such file, nor such a name in the store."""


class Cancelled(SnugError):
    """The model was closed during the call."""


class TooLong(SnugError, ValueError):
    """The prompt has `tokens`, which leave no room in the `context`."""

    def __init__(self, message: str, figures: Mapping[str, Any]):
        self.tokens: int = figures["tokens"]
        self.context: int = figures["context"]
        # Programs look for llama-cpp-python's words.
        super().__init__(f"Requested tokens ({self.tokens}) exceed context window of {self.context}", figures)


class DoesNotFit(SnugError, MemoryError):
    """`needed` and `available` are bytes. They are None unless a plan was refused; the message always has sizes."""

    def __init__(self, message: str, figures: Mapping[str, Any] | None = None):
        super().__init__(message, figures)
        self.needed: int | None = self.figures.get("needed")
        self.available: int | None = self.figures.get("available")
        self.suggestions: list[str] = self.figures.get("suggestions", [])
