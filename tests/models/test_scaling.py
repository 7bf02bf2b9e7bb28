"""A Case beyond the limits is scaled down. The limits are lowered here, so that small models exceed them."""

import pytest

import stridewise
from stridewise.models import sketch
from stridewise.models.tracing import ModelWarning, trace_quietly
from stridewise.oracle.interpreter import evaluate

torch = pytest.importorskip("torch")
model_blocks = pytest.importorskip("model_blocks")
F = torch.nn.functional
LIMIT = 4096


@pytest.fixture
def low_limits(monkeypatch):
    monkeypatch.setattr(sketch, "MAX_STORED", LIMIT)


def call(model, *shapes):
    return lambda: (model, tuple(torch.randn(shape) for shape in shapes))


def heads(x, past, mask):
    q, k, _ = (part.unflatten(-1, (4, -1)).transpose(1, 2) for part in x.split(64, -1))
    return torch.cat([past, k], 2) + mask, torch.cat([-q[..., 8:], q[..., :8]], -1)


LARGE = {
    "ring": lambda: model_blocks.ring(100_003),
    "cache": lambda: model_blocks.kv_cache(700),
    "vocoder": lambda: model_blocks.vocoder(2001),
    "fold": lambda: model_blocks.overlap_add(401),
    "windows": lambda: (model_blocks.WindowAttention(8, 4, 2), (torch.randn(1, 64, 32, 8),)),
    "heads": call(heads, (1, 1, 192), (1, 4, 255, 16), (256, 1)),
    "depthwise": call(
        lambda x, w: F.conv_transpose2d(x, w, stride=2, groups=512), (1, 512, 3, 3), (512, 1, 3, 3)
    ),
    "reshaped in place": call(lambda x: x.unsqueeze_(0).transpose_(1, 2)[0, 5:-5, 1], (3, 3000)),
    "corner": call(lambda x: x[:5, -3:].flip(0), (300, 300)),
    "gather": lambda: (lambda x, at: x.index_select(0, at), (torch.randn(9001), torch.tensor([9000, 4]))),
}


@pytest.mark.parametrize("name", LARGE)
def test_a_scaled_case_has_the_same_steps_and_is_valid(name, monkeypatch):
    whole = trace_quietly(*LARGE[name](), {})
    monkeypatch.setattr(sketch, "MAX_STORED", LIMIT)
    with pytest.warns(ModelWarning, match="NOT CHECKED at its true size: .* was scaled down"):
        scaled = stridewise.trace_model(*LARGE[name]())
    assert [[step.op for step in case.steps] for case in scaled] == [
        [step.op for step in case.steps] for case in whole
    ]
    for case, true, origin in zip(scaled, whole, scaled.origins, strict=True):
        evaluate(case)
        assert sum(buffer.size for buffer in case.buffers) <= LIMIT
        assert origin.true_shapes in (None, {view.name: view.shape for view in true.inputs})
        assert (origin.true_shapes is None) == (case.structure == true.structure)


def test_inputs_keep_their_gaps_order_and_sharing(low_limits):
    base = torch.randn(256, 3, 32)
    with pytest.warns(ModelWarning):
        (case,) = stridewise.trace_model(lambda a, b: a.copy_(b), (base[:, 0].t(), base[:, 2].t()))
    a, b = case.inputs
    width, rows = a.shape
    assert rows < 256
    assert (a.buffer, a.offset, a.strides) == (b.buffer, 0, (1, 3 * width))
    assert (b.offset, b.geometry) == (2 * width, a.geometry)


def test_what_cannot_be_scaled_is_named_and_the_rest_is_kept(low_limits):
    with pytest.warns(ModelWarning, match="NOT CHECKED: as_strided in .* could not be scaled down"):
        trace = stridewise.trace_model(
            lambda x: x.as_strided((3, 3), (4000, 7)).contiguous().flip(0), (torch.ones(9001),)
        )
    assert "flip" in [step.op for case in trace for step in case.steps]
    assert trace.summary.cut_out["as_strided"] == 1


def test_a_model_beyond_the_real_limits_gives_a_case_that_can_be_saved(tmp_path):
    with pytest.warns(ModelWarning, match=r"past from \(16777300,\) to"):
        (case,) = stridewise.trace_model(
            lambda past: past[:8].zero_(), (torch.empty(16_777_300, dtype=torch.uint8),)
        )
    stridewise.save_case(case, tmp_path / "case.json")
    assert stridewise.load_case(tmp_path / "case.json") == case
