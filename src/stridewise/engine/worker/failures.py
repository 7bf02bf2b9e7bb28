"""Turns an exception, or a worker's death and what it printed, into a Verdict."""

import os
import re
import signal
import traceback
from typing import BinaryIO

from stridewise.backends import Fault
from stridewise.backends.protocol import AdapterLimit, Unsupported
from stridewise.engine.verdict import ADAPTER_LIMIT, Outcome, Verdict, plain_text

_MESSAGE_LENGTH = 400
_DETAIL_LENGTH = 4000
_BYTES_READ_AT_EACH_END = 1 << 16
_COMPILER_COMPLAINT = re.compile(r"[:)] (?:fatal |catastrophic )?error(?: #\S+)?: .*")
_PYTHON_STACK = "Fatal Python error"


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _both_ends(text: str, length: int, marker: str = "\n[...]\n") -> str:
    """Return the text, or only its start and its end if it is longer than `length`."""
    half = length // 2
    return text if len(text) <= length else f"{text[:half]}{marker}{text[-half:]}"


def _root_cause(error: BaseException) -> BaseException:
    """Return the innermost exception, since compilers wrap the real one in exceptions of their own."""
    for _ in range(10):
        inner = getattr(error, "inner_exception", None)
        if not isinstance(inner, BaseException):
            break
        error = inner
    return error


def _text(error: BaseException) -> str:
    try:
        return plain_text(str(error)).strip()
    except Exception:
        return "its message cannot be printed"


def _headline(error: BaseException) -> str:
    """Return the exception's text as one short line.

    If the text holds an error from a C++ or CUDA compiler, that error is kept rather than what precedes it.
    """
    text = _text(error)
    headline = _one_line(text)[:_MESSAGE_LENGTH]
    complaint = _COMPILER_COMPLAINT.search(text)
    if complaint and _one_line(complaint[0]) not in headline:
        opening = text[: complaint.start()].splitlines()[0][: _MESSAGE_LENGTH // 4].rstrip(":")
        return _one_line(f"{opening}:{complaint[0][1:]}")[:_MESSAGE_LENGTH]
    return headline


def verdict_of_exception(error: BaseException, stage: str) -> Verdict:
    if isinstance(error, Fault):
        return Verdict(
            Outcome.MISMATCH, error.symptom, str(error), detail=error.evidence, by_emulator=error.by_emulator
        )
    cause = _root_cause(error)
    if isinstance(cause, Unsupported):
        return Verdict(Outcome.UNSUPPORTED, message=_headline(cause) or "no reason given")
    frames = traceback.extract_tb(cause.__traceback__)
    is_ours = isinstance(error, AdapterLimit) or isinstance(cause, AdapterLimit)
    return Verdict(
        Outcome.ERROR,
        symptom=ADAPTER_LIMIT if is_ours else type(cause).__name__,
        message=_headline(cause),
        full_message=_both_ends(_text(cause), 4 * _DETAIL_LENGTH),
        stage=stage,
        origin=frames[-1].name if frames else "",
        origin_file=frames[-1].filename if frames else "",
        detail=_both_ends("".join(traceback.format_exception(cause, limit=-6, chain=False)), _DETAIL_LENGTH),
    )


def _printed(output: BinaryIO) -> tuple[str, str]:
    """Read a dead or hung worker's output, and return the backend's text and the Python stack dump."""
    size = output.seek(0, os.SEEK_END)
    output.seek(0)
    data = output.read(_BYTES_READ_AT_EACH_END)
    output.seek(max(len(data), size - _BYTES_READ_AT_EACH_END))
    data += output.read(_BYTES_READ_AT_EACH_END)
    words, marker, stack = plain_text(data.decode(errors="replace")).partition(_PYTHON_STACK)
    # faulthandler ends with a list of every extension module, which says nothing.
    return words.strip(), marker + stack.partition("\nExtension modules:")[0]


def _detail(words: str, stack: str) -> str:
    return f"{_both_ends(words, _DETAIL_LENGTH)}\n{stack[: _DETAIL_LENGTH // 2]}".strip()


def _cause_of_death(status: int | None) -> str:
    if status is not None and -status in set(signal.Signals):
        return signal.Signals(-status).name
    return f"exit status {status}"


def verdict_of_crash(status: int | None, stage: str, output: BinaryIO) -> Verdict:
    """Describe a worker's death. `status` is its exit code, which is negative for a signal."""
    words, stack = _printed(output)
    innermost = re.search(r'File "(?P<file>.*)", line \d+ in (?P<function>\S+)', stack)
    return Verdict(
        Outcome.CRASH,
        symptom=_cause_of_death(status),
        message=_both_ends(_one_line(words), 2 * _MESSAGE_LENGTH, marker=" [...] "),
        stage=stage,
        origin=innermost["function"] if innermost else "",
        origin_file=innermost["file"] if innermost else "",
        detail=_detail(words, stack),
    )


def verdict_of_hang(seconds: float, stage: str, output: BinaryIO) -> Verdict:
    message = f"no answer within {seconds:g} s"
    return Verdict(Outcome.TIMEOUT, "timeout", message, stage, detail=_detail(*_printed(output)))
