"""Makes a user's function available in a worker or a standalone script, by import or by pickling."""

import base64
import ctypes
import io
import marshal
import operator
import os
import sys
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Any

import cloudpickle
import numpy as np


def import_roots(definition: Any) -> list[str]:
    """List the folder from which a function's module can be imported, or nothing if it is installed.

    That folder may be missing from sys.path, since pytest can import a test module by its file alone.
    """
    module_name = getattr(definition, "__module__", None) or ""
    file = getattr(sys.modules.get(module_name), "__file__", None)
    if not file or "site-packages" in Path(file).parts:
        return []
    parents = Path(file).resolve().parents
    # A package's own file lies one folder further down than a module of the same name.
    depth = module_name.count(".") + (1 if Path(file).name == "__init__.py" else 0)
    return [str(parents[min(depth, len(parents) - 1)])]


def _declared_types(function: Any) -> dict[str, Any]:
    """Return the `restype`, `argtypes` and `errcheck` attributes of a ctypes function, as a dict."""
    declared = {"restype": function.restype, "argtypes": function.argtypes, "errcheck": function.errcheck}
    return {key: value for key, value in declared.items() if value is not None or key == "restype"}


def _reducer_of_ctypes(library: ctypes.CDLL, functions: dict[str, Any], only: str | None = None) -> Any:
    """Tell pickle how to load a ctypes library again, and declare the C types of its `functions` anew.

    If `only` names one of the functions, unpickling gives that function instead of the library.
    """

    # It is nested so that it is pickled by value, since a script may run without Stridewise.
    def load(kind: Any, path: str | None, signatures: dict[str, dict[str, Any]]) -> Any:
        loaded = kind(path)
        for name, signature in signatures.items():
            for key, value in signature.items():
                setattr(getattr(loaded, name), key, value)
        return getattr(loaded, only) if only else loaded

    path = os.path.abspath(library._name) if os.sep in str(library._name) else library._name
    used = {name: _declared_types(f) for name, f in functions.items() if isinstance(f, library._FuncPtr)}
    return load, (type(library), path, used)


class _KernelPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Extends cloudpickle to Triton's kernels, and to what ctypes needs to call a kernel in C."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle drops the file name, which TVMScript needs
            return marshal.loads, (marshal.dumps(value),)
        if (triton := sys.modules.get("triton")) and isinstance(value, triton.JITFunction):  # it holds a lock
            names = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")
            return partial(triton.JITFunction, **{name: getattr(value, name) for name in names}), (value.fn,)
        if isinstance(value, ctypes.CDLL):
            return _reducer_of_ctypes(value, vars(value))
        if isinstance(value, ctypes._CFuncPtr):  # type: ignore[attr-defined]
            name = getattr(value, "__name__", "")
            for kept in (value._objects or {}).values():
                if isinstance(kept, ctypes.CDLL):
                    return _reducer_of_ctypes(kept, {name: value}, name)
        if isinstance(value, type) and issubclass(value, ctypes._Pointer):
            return ctypes.POINTER, (value._type_,)
        if isinstance(value, type) and issubclass(value, ctypes.Array) and hasattr(value, "_length_"):
            return operator.mul, (value._type_, value._length_)
        if isinstance(value, type) and hasattr(value, "_dtype_") and issubclass(value, ctypes.c_void_p):
            demands = ("_dtype_", "_ndim_", "_shape_", "_flags_")
            return np.ctypeslib.ndpointer, tuple(getattr(value, name) for name in demands)
        return super().reducer_override(value)


def pickled(function: Any) -> bytes:
    """Serialise the function so that `pickle.loads` restores it in any process that has cloudpickle."""
    file = io.BytesIO()
    _KernelPickler(file).dump(function)
    return file.getvalue()


def binding_source(name: str, function: Any) -> list[str]:
    """Write statements that import the function as `name`, or else unpickle an embedded copy of it."""
    module_name = getattr(function, "__module__", None) or ""
    own_name = getattr(function, "__name__", "")
    search_path = [f"sys.path.append({root!r})" for root in import_roots(function)]
    if module_name != "__main__" and getattr(sys.modules.get(module_name), own_name, None) is function:
        return [*search_path, f"from {module_name} import {own_name} as {name}"]
    try:
        text = base64.b64encode(pickled(function)).decode()
    except Exception:
        return [f"{name} = None  # this function could be neither imported nor pickled: put it here"]
    return [
        *search_path,
        "import base64",
        "import pickle",
        "# This function cannot be imported, so this is a copy, which will not see your fixes.",
        f"{name} = pickle.loads(base64.b64decode({text!r}))",
    ]
