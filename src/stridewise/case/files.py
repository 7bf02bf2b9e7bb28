"""Writes Cases as JSON and reads them back. Reading runs no code, and checks sizes before it allocates."""

import contextlib
import json
import math
import os
import shutil
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from stridewise.case.arguments import Ref
from stridewise.case.dtypes import FLOATS, dtype_name, numpy_dtype
from stridewise.case.features import needed_features
from stridewise.case.parts import Buffer, Input, Step
from stridewise.case.printing import python_numbers
from stridewise.case.program import Case
from stridewise.case.validation import MAX_ELEMENTS, InvalidCase, validate

# The newest format. A Case that needs nothing from features.py is written in format 1, for old readers.
FORMAT = 2
MAX_FILE_BYTES = 64 << 20
_NOT_FINITE = ("nan", "inf", "-inf")

StrPath = str | os.PathLike[str]


def write_atomically(path: StrPath, text: str) -> None:
    """Write text to a file atomically. A symlink to the file still works, and its permissions are kept."""
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{target.name}.{uuid.uuid4().hex}")
    try:
        scratch.write_text(text, encoding="utf-8")
        with contextlib.suppress(OSError):  # there is no such file yet, or the file system has no modes
            shutil.copymode(target, scratch)
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def _encode(value: Any) -> Any:
    if isinstance(value, Ref):
        return {"ref": value.name}
    if isinstance(value, slice):
        return {"slice": [value.start, value.stop, value.step]}
    if isinstance(value, tuple):
        return [_encode(item) for item in value]
    if isinstance(value, Mapping):
        return {name: _encode(item) for name, item in value.items()}
    if isinstance(value, float):
        # Tagged, since tools that rewrite JSON turn 1.0 into 1, and that changes type promotion.
        return {"float": repr(value)}
    return {"ellipsis": True} if value is ... else value


def _decode(value: Any) -> Any:
    match value:
        case list():
            return tuple(map(_decode, value))
        case {"ref": str(name)}:
            return Ref(name)
        case {"slice": [start, stop, step]}:
            return slice(start, stop, step)
        case {"float": str(text)}:
            return float(text)
        case {"ellipsis": True}:
            return ...
        case dict():
            raise InvalidCase(f"unknown kind of argument {value!r:.80}")
    return value


def _encode_buffer(buffer: Buffer) -> dict[str, Any]:
    array = buffer.array()
    with np.errstate(invalid="ignore"):
        values = python_numbers(array)
    for position, value in enumerate(values):
        if isinstance(value, float) and not math.isfinite(value):
            element = array[position : position + 1]
            usual = element.tobytes() == np.array([float(str(value))]).astype(array.dtype).tobytes()
            values[position] = str(value) if usual else hex(element.view(f"u{array.itemsize}")[0])
    return {"dtype": buffer.dtype, "values": values}


def _decode_buffer(record: dict[str, Any]) -> Buffer:
    name, values = dtype_name(str(record["dtype"])), record["values"]
    if not isinstance(values, list) or len(values) > MAX_ELEMENTS:
        raise InvalidCase(f"a buffer's values must be a list within the limit of {MAX_ELEMENTS} elements")
    whole = bool if name == "bool" else int
    allowed = (int, float, str) if name in FLOATS else (whole,)
    for value in values:
        if type(value) not in allowed:
            raise InvalidCase(f"{value!r:.40} is no {name} value")
    if name not in FLOATS:
        return Buffer.of(np.array(values, name))
    bits = {i: v for i, v in enumerate(values) if isinstance(v, str) and v not in _NOT_FINITE}
    array = np.array([0.0 if i in bits else float(v) for i, v in enumerate(values)]).astype(numpy_dtype(name))
    for position, text in bits.items():
        if not text.startswith("0x"):
            raise InvalidCase(f"{text!r:.40} is no {name} value")
        array.view(f"u{array.itemsize}")[position] = int(text, 16)
    return Buffer.of(array)


def _encode_input(view: Input) -> dict[str, Any]:
    record = asdict(view)
    if not view.same_object:  # format 1 has no such field
        del record["same_object"]
    return record


def _encode_step(step: Step) -> dict[str, Any]:
    return {"op": step.op, "arguments": _encode(step.arguments), "results": step.results}


def dumps(case: Case) -> str:
    def one_a_line(records: Iterable[Any]) -> str:
        return "[" + ",".join(f"\n    {json.dumps(record)}" for record in records) + "\n  ]"

    is_format_2 = needed_features(case) or any(view.same_object for call in case.calls for view in call)
    fields = {
        "format": str(FORMAT if is_format_2 else 1),
        "buffers": one_a_line(map(_encode_buffer, case.buffers)),
        "inputs": one_a_line(map(_encode_input, case.inputs)),
        "steps": one_a_line(map(_encode_step, case.steps)),
        "outputs": json.dumps(case.outputs),
    }
    if case.upstream is not None:
        fields["upstream"] = json.dumps(case.upstream)
    if case.first_call is not None:
        fields["first_call"] = one_a_line(map(_encode_input, case.first_call))
    if case.options:
        fields["options"] = json.dumps(_encode(case.options))
    return "{\n" + ",\n".join(f'  "{name}": {text}' for name, text in fields.items()) + "\n}\n"


def _decode_all(values: dict[str, Any]) -> dict[str, Any]:
    return {name: _decode(value) for name, value in values.items()}


def _decode_case(record: Any) -> Case:
    if not isinstance(record, dict) or type(record.get("format")) is not int or record["format"] < 1:
        raise InvalidCase('not a saved Case: it has no "format" number')
    if record["format"] > FORMAT:
        raise InvalidCase(f"format {record['format']} is newer than format {FORMAT}; upgrade stridewise")
    if unknown := set(record) - {"format", *Case.__dataclass_fields__}:
        raise InvalidCase(f"not a saved Case: unknown field {min(unknown)!r:.80}")
    if not all(isinstance(record[name], list) for name in ("buffers", "inputs", "steps", "outputs")):
        raise TypeError("buffers, inputs, steps and outputs must be lists")
    first_call = record.get("first_call")
    return Case(
        buffers=tuple(map(_decode_buffer, record["buffers"])),
        inputs=tuple(Input(**_decode_all(view)) for view in record["inputs"]),
        steps=tuple(
            Step(s["op"], _decode_all(s["arguments"]), _decode(s["results"])) for s in record["steps"]
        ),
        outputs=_decode(record["outputs"]),
        upstream=record.get("upstream"),
        first_call=None if first_call is None else tuple(Input(**_decode_all(view)) for view in first_call),
        options=_decode_all(record.get("options", {})),
    )


def loads(text: str | bytes) -> Case:
    try:
        # Given bytes, json detects a BOM and UTF-16 by itself.
        case = _decode_case(json.loads(text.encode() if isinstance(text, str) else text))
        validate(case)
    except InvalidCase:
        raise
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise InvalidCase(f"not JSON, or cut short: {error}") from None
    except KeyError as error:
        raise InvalidCase(f"the field {error} is missing") from None
    except (TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        raise InvalidCase(f"a field is malformed: {error!s:.200}") from None
    return case


def write_case(case: Case, path: StrPath) -> None:
    text = dumps(case)
    if len(text) > MAX_FILE_BYTES:
        raise InvalidCase(f"{path}: the Case exceeds the limit of {MAX_FILE_BYTES >> 20} MiB for a file")
    write_atomically(path, text)


def read_case(path: StrPath) -> Case:
    """Read a Case from a JSON file, and validate it. stridewise.load_case also limits its results' sizes."""
    try:
        if os.path.getsize(path) > MAX_FILE_BYTES:
            raise InvalidCase(f"the file exceeds the limit of {MAX_FILE_BYTES >> 20} MiB")
        return loads(Path(path).read_bytes())
    except InvalidCase as error:
        raise InvalidCase(f"{path}: {error}") from None
