"""Ordinary blocks are traced to Cases that compute what eager PyTorch computed."""

import numpy as np
import pytest

import stridewise
from stridewise.models.data import with_exact_data
from stridewise.oracle.interpreter import evaluate

torch = pytest.importorskip("torch")
model_blocks = pytest.importorskip("model_blocks")
pytestmark = pytest.mark.filterwarnings("ignore::stridewise.models.tracing.ModelWarning")
each_block = pytest.mark.parametrize("name", model_blocks.BLOCKS)


class Witness(torch.utils._python_dispatch.TorchDispatchMode):
    """Copies each tensor that an operator takes or gives, and the storage under it."""

    def __init__(self):
        super().__init__()
        self.arrays, self.tensors = [], []

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def copy(self, values):
        for tensor in torch.utils._pytree.tree_leaves(values):
            if isinstance(tensor, torch.Tensor) and not tensor.is_complex():
                self.tensors.append(tensor)
                storage = tensor.new_empty(0).set_(tensor.untyped_storage())
                self.arrays += [part.detach().double().numpy().copy() for part in (tensor, storage)]

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.copy((args, kwargs))
        result = func(*args, **(kwargs or {}))
        self.copy((args, result))
        return result

    def saw(self, array):
        wanted = array.astype(np.float64)
        return any(
            seen.shape == wanted.shape and np.allclose(seen, wanted, atol=1e-5) for seen in self.arrays
        )


def traced(name):
    torch.manual_seed(0)
    model, args = model_blocks.BLOCKS[name][0]()
    return model, args, stridewise.trace_model(model, args)


@each_block
def test_the_oracle_gives_what_eager_computed(name):
    model, args, cases = traced(name)
    # Under a function mode, as in a trace, torch's transformer layers do not take their fused path.
    with torch.no_grad(), torch.overrides.BaseTorchFunctionMode(), Witness() as witness:
        model(*args)
    witness.copy(list(witness.tensors))
    assert {step.op for case in cases for step in case.steps} >= model_blocks.BLOCKS[name][1]
    for case in cases:
        expected = evaluate(case)
        written = [
            after
            for after, before in zip(expected.buffers, case.buffers, strict=True)
            if after.tobytes() != before.data
        ]
        results = [*(output.array for output in expected.outputs), *written]
        assert results, case
        assert all(map(witness.saw, results)), case


@each_block
def test_exact_data_are_new_whole_numbers_and_leave_indices_valid(name):
    for case in traced(name)[2]:
        filled = with_exact_data(case, seed=0)
        evaluate(filled)
        assert filled.structure == case.structure
        drawn = [new.array() for new, old in zip(filled.buffers, case.buffers, strict=True) if new != old]
        assert drawn, case
        assert all((array == np.rint(array.astype(np.float64))).all() for array in drawn)


@each_block
def test_eager_passes(name):
    counts = stridewise.check_model(model_blocks.BLOCKS[name][0], failures_dir=None)
    assert set(counts) == {stridewise.Outcome.PASS}


@pytest.mark.long
@pytest.mark.parametrize("name", ["llama_with_static_cache", "swin", "encodec"])
def test_architectures_of_transformers_pass_on_eager(name):
    pytest.importorskip("transformers")
    from benchmarks.models import architectures

    counts = stridewise.check_model(getattr(architectures, name), sizes={"length": (4, 6)}, failures_dir=None)
    assert set(counts) == {stridewise.Outcome.PASS}
    assert len(counts.sizes) == 3
