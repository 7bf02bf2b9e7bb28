from pathlib import Path

pytest_plugins = ["stridewise.plugin"]

CONFORMANCE = Path(__file__).parent / "tests" / "test_conformance.py"


def pytest_ignore_collect(collection_path, config):
    """`--backend` without paths asks about that backend, not about Stridewise's own code."""
    only_conformance = config.getoption("backend") and not config.getoption("file_or_dir")
    if only_conformance and not CONFORMANCE.is_relative_to(collection_path):
        return True
    return None
