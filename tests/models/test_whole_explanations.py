"""What check_model says about a whole model that fails, and how its owner mends it."""

import subprocess
import sys

import pytest

import stridewise
from stridewise import Mismatch, Outcome, check_model
from stridewise.backends import KnownDefect
from stridewise.backends.patches import unchanged, wrapping
from stridewise.engine.shrinker import OutOfTime

torch = pytest.importorskip("torch")
tools = pytest.importorskip("model_tools")
nn = torch.nn
pytestmark = pytest.mark.filterwarnings("error::stridewise.ModelWarning")


@pytest.fixture(autouse=True)
def failures_in_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def failure(*arguments, **options):
    with pytest.raises(Mismatch) as caught:
        check_model(*arguments, **{"shrink_time": 600, **options})
    return caught.value


class Gate(nn.Module):
    def forward(self, x):
        scaled = x * 2
        weights = scaled.softmax(-1)
        mixed = weights * x
        return mixed.tanh()


class Layer(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear, self.gate = nn.Linear(width, width), Gate()

    def forward(self, x):
        return x + self.gate(self.linear(x))


def stack(width=5):
    return nn.Sequential(nn.ReLU(), Layer(width), Layer(width)).eval(), (torch.randn(width),)


def test_a_new_fault_is_narrowed_to_its_size_its_submodule_and_its_line():
    tool = tools.Replacing("softmax", lambda softmax, x, axis: softmax(-x, axis), size=23)
    message = str(failure(stack, tool, {"width": (2, 100)}, failures_dir=None))
    assert message.startswith(f"in 1.gate (Gate) at {__file__}:")
    assert "with width=23" in message
    assert "The line is: weights = scaled.softmax(-1)" in message


def test_a_search_that_runs_out_of_its_share_of_the_time_is_named(monkeypatch):
    def out_of_time(explanation):
        raise OutOfTime

    monkeypatch.setattr("stridewise.models.whole.explaining.Explanation._lower_sizes", out_of_time)
    message = str(failure(lambda: (Gate(), (torch.randn(5),)), tools.SkipsSoftmax(), failures_dir=None))
    assert "With more shrink_time, it would go on to look for lower sizes." in message


@pytest.mark.parametrize("with_gradients", [False, True])
def test_the_script_fails_without_stridewise_and_without_the_users_modules(tmp_path, with_gradients):
    tool = tools.SkipsSoftmax()
    tool.features = frozenset({"gradients"})
    error = failure(lambda: (stack()[0], (torch.randn(5, requires_grad=with_gradients),)), tool)
    (script,) = tmp_path.glob(".stridewise/failures/*.py")
    assert script.read_text() == error.script
    guarded = f"import runpy, sys; sys.modules['stridewise'] = None; runpy.run_path({str(script)!r})"
    ran = subprocess.run([sys.executable, "-c", guarded], capture_output=True, text=True, check=False)
    assert "AssertionError: Tensor-likes are not close" in ran.stderr


def test_allow_accepts_a_defect_only_if_its_cure_leaves_nothing_wrong():
    known = tools.KnownReplacing("tanh", lambda tanh, x: x)
    assert failure(stack, known, shrink_time=0, failures_dir=None).known == ("T1",)
    counts = check_model(stack, known, allow=["T0", "T1"])
    assert (counts, counts.allowed) == ({Outcome.KNOWN: 1}, ("T1",))
    other = tools.KnownReplacing("softmax", lambda softmax, x, axis: x)
    assert failure(stack, other, allow=["T1"], shrink_time=0, failures_dir=None).known == ()


class WrongOnce(tools.KnownReplacing):
    """Like a stale cache, it gives wrong code only until the model is compiled again."""

    def wrap(self, module):
        self.wrap = lambda module: module
        return lambda x: -module(x)


def test_allow_does_not_excuse_a_fault_that_any_second_compile_mends():
    error = failure(stack, WrongOnce("none", None), allow=["T1"], failures_dir=None)
    assert "It passed when compiled without the caches" in str(error)


class Ring(nn.Module):
    def __init__(self, length):
        super().__init__()
        self.register_buffer("past", torch.arange(float(length)))

    def forward(self, x):
        self.past[1:] = self.past[:-1].clone()
        return self.past * x


def ring(length=200):
    return Ring(length), (torch.tensor(1.0),)


def is_right(compiled):
    return compiled(torch.tensor(1.0)).tolist() == [0, *range(199)]


@pytest.mark.long
def test_a_known_defect_of_inductor_is_named_and_the_advice_mends_the_model(tmp_path):
    error = failure(ring, "torch-inductor")
    assert error.known == ("A2",)
    assert "The stage at fault is Inductor's pass" in str(error)
    assert [step.op for step in error.case.steps if step.operation.in_place]
    advice = [line.removeprefix("  + ") for line in str(error).splitlines() if line.startswith("  + ")]
    source = "\n    ".join(["def forward(self, x):", *advice, "return self.past * x"])
    namespace = {"torch": torch}
    exec(source, namespace)
    assert is_right(torch.compile(type("Mended", (Ring,), {"forward": namespace["forward"]})(200)))


@pytest.mark.long
def test_a_cure_neither_uses_nor_leaves_code_in_a_warm_cache():
    assert not is_right(torch.compile(Ring(200)))
    with stridewise.cured("A2") as ids:
        assert is_right(torch.compile(Ring(200)))
        made_within = torch.compile(Ring(200))
    assert ids == ("A2",)
    assert not is_right(torch.compile(Ring(200)))
    assert is_right(made_within)
    assert not is_right(torch.compile(Ring(200)))
    with stridewise.cured() as ids, stridewise.cured("A2"):
        assert is_right(torch.compile(Ring(200)))
    assert {"A1", "A2", "A201"} <= set(ids)


@pytest.mark.parametrize(
    ("version", "ids", "error", "message"),
    [
        ("2.13.0", ["A9999"], ValueError, "no known defect has the id 'A9999'"),
        ("2.13.0", ["A10"], ValueError, "A10 has no cure"),
        ("2.13.0", [["A2"]], TypeError, "each id as an argument of its own"),
        (
            "2.14.1",
            ["A202"],
            ValueError,
            "A202 does not fit torch 2.14.1: it is recorded only on torch 2.13.0",
        ),
        ("3.0.0", [], ValueError, "no cure fits torch 3.0.0"),
    ],
)
def test_an_id_that_does_not_fit_is_named(monkeypatch, version, ids, error, message):
    monkeypatch.setattr(torch, "__version__", version)
    with pytest.raises(error, match=message), stridewise.cured(*ids):
        pass


def test_a_cure_of_another_framework_needs_its_version(monkeypatch):
    monkeypatch.setattr(pytest.importorskip("onnxruntime"), "__version__", "99.0.0")
    defect = KnownDefect(
        id="T0",
        cause="A toy.",
        backends=["onnxruntime"],
        versions={"onnxruntime": ["1.32.0"]},
        cure=unchanged,
    )
    monkeypatch.setattr("stridewise.curing.CATALOGUE", [defect])
    with pytest.raises(ValueError, match=r"T0 does not fit onnxruntime 99\.0\.0"), stridewise.cured("T0"):
        pass


def test_a_cure_that_cannot_be_applied_is_named(monkeypatch):
    gone = wrapping("torch:no_such_function")(lambda original: None)
    defects = [
        KnownDefect(id=name, cause="A toy.", backends=["torch"], cure=cure)
        for name, cure in (("T0", unchanged), ("T1", gone))
    ]
    monkeypatch.setattr("stridewise.curing.CATALOGUE", defects)
    with (
        pytest.warns(RuntimeWarning, match="T1 is left uncured.*no_such_function"),
        stridewise.cured() as ids,
    ):
        assert ids == ("T0",)
    with pytest.raises(ValueError, match="T1 has a cure that cannot be applied"), stridewise.cured("T1"):
        pass


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"calls": 0}, ValueError, "calls must be"),
        ({"allow": ["A9999"]}, ValueError, "allow names 'A9999'"),
        ({"options": {"fulgraph": True}}, TypeError, "keywords of compile.* 'fulgraph'"),
        ({"options": {"backend": "inductor"}}, ValueError, "torch-compile:NAME"),
        ({"options": {"mode": "fast"}, "backend": "torch-inductor"}, RuntimeError, "Unrecognized mode"),
        ({"options": {"fullgraph": True}, "backend": "torch"}, ValueError, "takes no options"),
        ({"timeout": 0}, ValueError, "timeout must be"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        check_model(**{"build": stack, "backend": "torch-aot-eager", **arguments})
