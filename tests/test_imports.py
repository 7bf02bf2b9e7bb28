import sys

import pytest
from commands import run

FRAMEWORKS = {"torch", "torch_xla", "tvm"}


@pytest.mark.parametrize(
    ("statement", "unwanted"),
    [
        ("import stridewise.oracle", {*FRAMEWORKS, "hypothesis", "pytest", "ml_dtypes"}),
        ("import stridewise.cli; from stridewise import check", {*FRAMEWORKS, "pytest"}),
        (
            "from stridewise.backends.registry import *\n"
            "[load_backend(n) for n, b in BUILT_IN.items() if b.installed]",
            FRAMEWORKS,
        ),
    ],
)
def test_import_loads_no_more_than_it_needs(tmp_path, statement, unwanted):
    result = run([sys.executable, "-c", f"{statement}; import sys; print(*sys.modules)"], tmp_path)
    assert "numpy" in result.stdout.split()
    assert not unwanted & set(result.stdout.split())
