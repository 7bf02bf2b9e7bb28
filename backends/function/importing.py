"""How a standalone script gets hold of a user's function."""

import base64
import sys
from pathlib import Path
from typing import Any

import cloudpickle


def _search_path(module_name: str) -> list[str]:
    """A line that makes the module importable from any folder, unless it is installed."""
    file = getattr(sys.modules.get(module_name), "__file__", None)
    if not file or "site-packages" in Path(file).parts:
        return []
    parents = Path(file).resolve().parents
    depth = module_name.count(".") + (Path(file).name == "__init__.py")
    return [f"sys.path.append({str(parents[min(depth, len(parents) - 1)])!r})"]


def binding_source(name: str, function: Any) -> list[str]:
    """Lines that bind `name` to the function. One that cannot be imported is embedded, by cloudpickle."""
    module_name, own_name = getattr(function, "__module__", None) or "", getattr(function, "__name__", "")
    if module_name != "__main__" and getattr(sys.modules.get(module_name), own_name, None) is function:
        return [*_search_path(module_name), f"from {module_name} import {own_name} as {name}"]
    try:
        pickled = base64.b64encode(cloudpickle.dumps(function)).decode()
    except Exception:
        return [f"{name} = None  # this function could be neither imported nor pickled: put it here"]
    return [
        *_search_path(module_name),
        "import base64",
        "import pickle",
        "# This function cannot be imported, so this is a copy, which will not see your fixes.",
        f"{name} = pickle.loads(base64.b64decode({pickled!r}))",
    ]
