"""A backend's variants reach it as they are, and survive shrinking and saving."""

from dataclasses import replace

import pytest
from sampling import sample

from stridewise import InvalidCase, load_case, save_case
from stridewise.case.validation import validate
from stridewise.strategies.changes.simplify import single_changes
from stridewise.strategies.changes.variations import refills
from stridewise.strategies.properties import PROPERTIES

BY_NAME = {f"{p.family}/{p.name}": p for p in PROPERTIES}
VALUES = (0, False, 0.0, "", None, (), 3, "max-autotune", (8, 8), ((1, 2.5), ("a", None)))


def drawn(variants, count, name="layout/memory_formats"):
    return sample(BY_NAME[name].strategy(["float32"], variants), count)


def test_every_value_is_drawn_kept_while_shrinking_and_saved(tmp_path):
    cases = {repr(case.options["knob"]): case for case in drawn({"knob": VALUES}, 80)}
    assert set(cases) == set(map(repr, VALUES))
    for case in cases.values():
        save_case(case, tmp_path / "case.json")
        assert load_case(tmp_path / "case.json") == case
        changes = list(single_changes(case))
        assert [phrase for phrase, c in changes if c.options != case.options] == ["without the option knob"]
        for _, changed in changes:
            validate(changed)


def test_option_that_is_off_changes_nothing_else():
    cases = drawn({"sync": (False, False, True)}, 16)
    off = [case for case in cases if case.options["sync"] is False]
    assert off
    for case in off:
        assert next(refills(case, 1)).buffers == next(refills(replace(case, options={}), 1)).buffers


def test_variant_cannot_switch_off_the_option_of_a_property():
    assert all(case.options["rewrites"] for case in drawn({"rewrites": (False,)}, 8, "windows/rewrites"))


@pytest.mark.parametrize("value", [[8, 8], {"a": 1}, object(), 'a"b'], ids=lambda value: type(value).__name__)
def test_value_that_could_not_be_saved_is_refused_before_any_case(value):
    with pytest.raises(InvalidCase, match="bad option 'knob'"):
        PROPERTIES[0].strategy(["float32"], {"knob": (1, value)})


def test_a_backend_with_one_dtype_gets_no_case_that_needs_two():
    assert drawn({}, 3, "aliasing/mixed_dtypes") == []
