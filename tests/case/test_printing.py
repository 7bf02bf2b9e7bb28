import numpy as np
import pytest
from sampling import sample

from stridewise import oracle, strategies
from stridewise.case import DTYPES, Input
from stridewise.case.view_steps import view_steps
from stridewise.oracle.interpreter import Machine, evaluate
from stridewise.strategies.properties import PROPERTIES


@pytest.mark.parametrize("prop", [p for p in PROPERTIES if not p.rules], ids=lambda p: f"{p.family}-{p.name}")
def test_printed_case_is_python_that_does_the_same(prop):
    for case in sample(prop.strategy(DTYPES, {}), 24):
        namespace = {"oracle": oracle}
        # Long buffers are printed cut short.
        namespace |= {f"buffer{n}": oracle.tensor(buffer.array()) for n, buffer in enumerate(case.buffers)}
        exec("\n".join(str(case).splitlines()[len(case.buffers) :]), namespace)
        returned = namespace["program"](*(namespace[view.name] for view in case.parameters))
        outputs = returned if isinstance(returned, tuple) else (returned,)
        for got, right in zip(outputs, evaluate(case).outputs[: len(case.outputs)], strict=True):
            assert got.numpy().tobytes() == right.array.tobytes()


def test_view_steps_reach_the_same_elements_mostly_without_as_strided():
    cases = [
        *sample(strategies.cases("conv_transpose2d"), 150),
        *sample(strategies.aliasing_programs(shared=True), 150),
    ]
    general = total = 0
    for case, view in [(each, input) for each in cases for input in each.inputs]:
        size = case.buffers[view.buffer].size
        machine = Machine(case.buffers, [Input("flat", view.buffer, 0, (size,), (1,), view.dtype)])
        steps = view_steps(view, size, "flat")
        for step in steps:
            machine.execute(step)
        np.testing.assert_array_equal(
            machine.values[view.name].addresses(), view.on(np.arange(size)), strict=True
        )
        general, total = general + (steps[0].op == "as_strided"), total + 1
    assert general < total / 8
