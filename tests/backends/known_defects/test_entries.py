"""How the TOML files of known defects are read."""

import numpy as np
import pytest

from stridewise import trace
from stridewise.backends.entries import read_topics

ENTRY = '[[defect]]\nid = "A1"\nkind = "crash"\ncause = "It crashes."\n'
ALWAYS = "def always(case):\n    return True\n"


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Give a function that writes a package of two topics, and returns the entry of the first."""
    package = tmp_path / tmp_path.name
    package.mkdir()
    monkeypatch.syspath_prepend(tmp_path)

    def read(keys, first="", second=""):
        for topic, code, table in (("first", first, ENTRY + keys), ("second", second, ENTRY)):
            (package / f"{topic}.py").write_text(code)
            (package / f"{topic}.toml").write_text(table)
        return read_topics(package.name, "first", "second")[0]

    return read


def test_two_functions_of_one_name_are_an_error(read):
    with pytest.raises(ValueError, match="always, which is defined 2 times"):
        read('when = "always"', ALWAYS, ALWAYS)


def test_a_missing_function_is_an_error(read):
    with pytest.raises(ValueError, match="always, which is defined 0 times"):
        read('when = "always"')


def test_input_dtypes_are_those_of_the_listed_operations(read):
    holds = read('ops = ["neg"]\ninput_dtypes = ["uint8"]').worth_trying
    small, large = np.ones(2, "uint8"), np.ones(2, "int32")
    assert holds(trace(lambda x, y: (-x, y + 1), small, large))
    assert not holds(trace(lambda x, y: (x + 1, -y), small, large))


def test_the_option_must_be_on(read):
    holds = read('option = "sync"').worth_trying
    case = trace(lambda x: x + 1, np.ones(2, "float32"))
    assert holds(case.with_options(sync=True))
    assert not holds(case.with_options(sync=False))
    assert not holds(case)
