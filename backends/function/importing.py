"""How a worker or a standalone script gets hold of a user's function."""

import base64
import sys
from pathlib import Path
from typing import Any

import cloudpickle


def import_roots(definition: Any) -> list[str]:
    """The folder from which the definition's module can be imported, unless it is installed.

    It need not be on sys.path: pytest can import a test module by its file alone.
    """
    module_name = getattr(definition, "__module__", None) or ""
    file = getattr(sys.modules.get(module_name), "__file__", None)
    if not file or "site-packages" in Path(file).parts:
        return []
    parents = Path(file).resolve().parents
    # A package's own file lies one folder further down than a module of the same name.
    depth = module_name.count(".") + (1 if Path(file).name == "__init__.py" else 0)
    return [str(parents[min(depth, len(parents) - 1)])]


def binding_source(name: str, function: Any) -> list[str]:
    """Lines that bind `name` to the function. One that cannot be imported is embedded, by cloudpickle."""
    module_name, own_name = getattr(function, "__module__", None) or "", getattr(function, "__name__", "")
    search_path = [f"sys.path.append({root!r})" for root in import_roots(function)]
    if module_name != "__main__" and getattr(sys.modules.get(module_name), own_name, None) is function:
        return [*search_path, f"from {module_name} import {own_name} as {name}"]
    try:
        pickled = base64.b64encode(cloudpickle.dumps(function)).decode()
    except Exception:
        return [f"{name} = None  # this function could be neither imported nor pickled: put it here"]
    return [
        *search_path,
        "import base64",
        "import pickle",
        "# This function cannot be imported, so this is a copy, which will not see your fixes.",
        f"{name} = pickle.loads(base64.b64decode({pickled!r}))",
    ]
