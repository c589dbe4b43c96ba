"""Runs language models within the memory that you have, behind llama-cpp-python's `Llama`."""

from ._errors import Cancelled, DoesNotFit, InvalidRequest, ModelNotFound, SnugError, SnugWarning, TooLong
from ._native import version as _version
from ._stand_in import stand_in_for_llama_cpp
from .llama import Llama, plan
from .llama_grammar import LlamaGrammar

__version__ = _version()
__all__ = [
    "Cancelled",
    "DoesNotFit",
    "InvalidRequest",
    "Llama",
    "LlamaGrammar",
    "ModelNotFound",
    "SnugError",
    "SnugWarning",
    "TooLong",
    "plan",
    "stand_in_for_llama_cpp",
]
