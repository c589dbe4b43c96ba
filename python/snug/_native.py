"""libsnug, through ctypes."""

import contextlib
import ctypes
import json
import os
import sys
import threading
import warnings
import weakref
from collections.abc import Generator, Iterator, Mapping
from ctypes import POINTER, c_char_p, c_int32, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from ._errors import Cancelled, DoesNotFit, InvalidRequest, ModelNotFound, SnugError, SnugWarning, TooLong

Json = dict[str, Any]

_PACKAGE = Path(__file__).parent
_WAITING, _PIECE, _DONE = 2, 1, 0
_FAILURES: dict[int, type[SnugError]] = {
    -2: InvalidRequest,
    -3: ModelNotFound,
    -4: DoesNotFit,
    -5: TooLong,
    -6: Cancelled,
}
_WAIT_MILLISECONDS = 50  # Python handles a signal, such as Ctrl-C, only between two waits


def _load() -> ctypes.CDLL:
    path = _PACKAGE / "native" / "lib" / ("libsnug.0.dylib" if sys.platform == "darwin" else "libsnug.so.0")
    try:
        library = ctypes.CDLL(str(path))
    except OSError as error:
        raise ImportError(f"snug's library cannot be loaded, so install the package again with pip: {error}") from None
    signatures: dict[str, list[Any]] = {
        "version": [c_char_p],
        "open": [c_void_p, c_char_p, c_char_p],
        "close": [None, c_void_p],
        **dict.fromkeys(("plan", "describe", "load"), [c_void_p, c_void_p, c_char_p]),
        **dict.fromkeys(("generate", "chat", "embed"), [c_void_p, c_void_p, c_char_p, c_char_p]),
        **dict.fromkeys(("tokenize", "detokenize"), [c_void_p, c_void_p, c_void_p, c_size_t, c_char_p]),
        "next": [c_int32, c_void_p, c_int32],
        "json": [c_char_p, c_void_p],
        "text": [c_void_p, c_void_p, POINTER(c_size_t)],
        "free": [None, c_void_p],
    }
    for name, (result, *arguments) in signatures.items():
        function = getattr(library, f"snug_{name}")
        function.restype, function.argtypes = result, arguments
    return library


_library = _load()

# A model is not closed, nor the process forked, while another thread is starting a call.
_starting = threading.RLock()
os.register_at_fork(before=_starting.acquire, after_in_parent=_starting.release, after_in_child=_starting.release)


def version() -> str:
    return str(_library.snug_version().decode())


def warn(sentence: str) -> None:
    """Blames the first caller outside this package."""
    frame: Any = sys._getframe()
    level = 1
    while frame is not None and Path(frame.f_code.co_filename).parent == _PACKAGE:
        frame, level = frame.f_back, level + 1
    warnings.warn(sentence, SnugWarning, stacklevel=level)


def _plain(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers
        return value.tolist()
    raise TypeError(f"snug cannot take a value of the type {type(value).__name__}")


def _encoded(options: Mapping[str, Any]) -> bytes:
    return json.dumps(options, default=_plain, allow_nan=False, ensure_ascii=False).encode()


def _text(call: int) -> bytes:
    size = c_size_t()
    return ctypes.string_at(_library.snug_text(call, ctypes.byref(size)), size.value)


def _wait(call: int) -> tuple[int, Json]:
    status = _WAITING
    while status > _PIECE:
        status = _library.snug_next(call, _WAIT_MILLISECONDS)
    event: Json = json.loads(_library.snug_json(call))
    if status < _DONE:
        raise _FAILURES.get(status, SnugError)(_text(call).decode(errors="replace"), event)
    for sentence in event.pop("warnings", ()):
        warn(sentence)
    return status, event


class Model:
    """Thread-safe. `function` is a name from snug.h without its prefix, and `inputs` go before the options."""

    def __init__(self, name: str, settings: Mapping[str, Any]):
        if "\0" in name:
            raise InvalidRequest("the model's name holds a NUL")
        self._handle = _library.snug_open(os.fsencode(name), _encoded(settings))
        self._closer = weakref.finalize(self, _library.snug_close, self._handle)
        # The model's processes end with this one, and until then threads and exit handlers may use them.
        self._closer.atexit = False

    def close(self) -> None:
        with _starting:
            is_open = self._closer.detach()
        if is_open:
            _library.snug_close(self._handle)

    @contextlib.contextmanager
    def _call(self, function: str, inputs: tuple[Any, ...], options: Mapping[str, Any]) -> Iterator[int]:
        encoded = _encoded(options)
        call = None
        try:
            with _starting:
                if not self._closer.alive:
                    raise InvalidRequest("the model is closed")
                call = getattr(_library, f"snug_{function}")(self._handle, *inputs, encoded)
            yield call
        finally:
            _library.snug_free(call)

    def result(self, function: str, *inputs: Any, **options: Any) -> Json:
        with self._call(function, inputs, options) as call:
            return _wait(call)[1]

    def text(self, function: str, *inputs: Any, **options: Any) -> bytes:
        with self._call(function, inputs, options) as call:
            _wait(call)
            return _text(call)

    def pieces(self, function: str, *inputs: Any, **options: Any) -> Generator[Json, None, None]:
        """Closing or dropping the generator stops the work."""
        with self._call(function, inputs, options | {"stream": True}) as call:
            while True:
                status, event = _wait(call)
                if status == _DONE:
                    return
                yield event
