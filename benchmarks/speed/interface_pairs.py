"""What the benchmark `interfaces` times: each use of Stridewise, and the nearest thing without it."""

import json
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from torch.fx.experimental.proxy_tensor import make_fx

import stridewise
from stridewise import oracle, rewrites, strategies

Call = Callable[[], object]


class Pair(NamedTuple):
    name: str
    beside: str
    calls: Callable[[bool], tuple[Call, Call]]  # given whether the input is large: ours, and the other


PAIRS: list[Pair] = []


def pair(name: str, beside: str):
    def register(calls):
        PAIRS.append(Pair(name, beside, calls))
        return calls

    return register


def image(large: bool) -> torch.Tensor:
    """Make 0.8 kB or 4 MB of small whole numbers."""
    shape = (4, 16, 128, 128) if large else (1, 4, 7, 7)
    return torch.randint(-4, 5, shape, generator=torch.Generator().manual_seed(0)).float()


def weight(large: bool) -> torch.Tensor:
    channels = image(large).shape[1]
    return torch.ones(channels, channels // 2, 3, 3)


def add_array_function(name: str, ours, theirs, tensors=lambda large: [image(large)]) -> None:
    def calls(large):
        inputs = tensors(large)
        return partial(ours, *(tensor.numpy() for tensor in inputs)), partial(theirs, *inputs)

    PAIRS.append(Pair(f"`oracle.{name}`", "PyTorch", calls))


def conv_transpose_gradients(x, w):
    x, w = x.detach().requires_grad_(), w.detach().requires_grad_()
    return torch.autograd.grad(F.conv_transpose2d(x, w, padding=1, groups=2), (x, w), x)


def columns(large: bool) -> list[torch.Tensor]:
    return [F.unfold(image(large), 3, padding=1)]


def side_of(columns) -> int:
    return int(columns.shape[-1] ** 0.5)


def with_weight(large: bool) -> list[torch.Tensor]:
    return [image(large), weight(large)]


add_array_function("unfold", partial(oracle.unfold, kernel_size=3), partial(F.unfold, kernel_size=3))
add_array_function(
    "fold",
    lambda c: oracle.fold(c, side_of(c), 3, padding=1),
    lambda c: F.fold(c, side_of(c), 3, padding=1),
    columns,
)
add_array_function("conv", partial(oracle.conv, groups=2), partial(F.conv2d, groups=2), with_weight)
add_array_function(
    "conv_transpose",
    partial(oracle.conv_transpose, stride=2, groups=2),
    partial(F.conv_transpose2d, stride=2, groups=2),
    with_weight,
)
add_array_function(
    "conv_transpose_backward",
    lambda x, w: oracle.conv_transpose_backward(x, x, w, padding=1, groups=2),
    conv_transpose_gradients,
    with_weight,
)
add_array_function("max_pool", partial(oracle.max_pool, kernel_size=3), partial(F.max_pool2d, kernel_size=3))
add_array_function("avg_pool", partial(oracle.avg_pool, kernel_size=3), partial(F.avg_pool2d, kernel_size=3))
add_array_function(
    "layout_transform",
    partial(oracle.layout_transform, src="NCHW", dst="NCHW4c"),
    lambda x: x.unflatten(1, (-1, 4)).permute(0, 1, 3, 4, 2).contiguous(),
)


def views_and_writes(x):
    x.transpose(2, 3)[:, :, 1:].add_(1)
    x[:, 0] = x[:, 1].clone()
    return x.flip(3).reshape(-1)


def indexing(x, index):
    return x.scatter_add(3, index, x.gather(3, index)).roll(1, 2)


@pair("`Tensor`: views and writes", "PyTorch")
def tensor_writes(large):
    x = image(large)
    return partial(views_and_writes, oracle.tensor(x)), partial(views_and_writes, x)


@pair("`Tensor`: gather and scatter", "PyTorch")
def tensor_indexing(large):
    x = image(large)
    index = x.abs().long()
    return partial(indexing, oracle.tensor(x), oracle.tensor(index)), partial(indexing, x, index)


@pair("`rewrites.unfold` and `fold`", "`F.unfold` and `F.fold`")
def rewritten_windows(large):
    x = image(large)
    ours, theirs = (lambda m=m: m.fold(m.unfold(x, 3), x.shape[2:], 3) for m in (rewrites, F))
    return ours, theirs


@pair("`trace`", "`make_fx`")
def tracing(large):
    x = image(large)
    return partial(stridewise.trace, views_and_writes, x), partial(make_fx(views_and_writes), x)


def stack_of_layers(large: bool) -> tuple[torch.nn.Module, tuple[torch.Tensor]]:
    """Build a model of 2 layers, or of 24."""
    torch.manual_seed(0)
    layers = [torch.nn.ConvTranspose2d(4, 4, 3, padding=1, groups=2), torch.nn.ReLU(inplace=True)]
    if large:
        layers += [layer for _ in range(11) for layer in stack_of_layers(False)[0]]
    return torch.nn.Sequential(*layers).eval(), (torch.randn(2, 4, *[64 if large else 8] * 2),)


@pair("`trace_model`", "`make_fx`")
def tracing_a_model(large):
    model, inputs = stack_of_layers(large)
    return partial(stridewise.trace_model, model, inputs), partial(make_fx(model), *inputs)


@pair("`write_effects`", "`make_fx` of `functionalize`")
def effects(large):
    x = image(large)
    case = stridewise.trace(views_and_writes, x)
    return partial(stridewise.write_effects, case), partial(
        make_fx(torch.func.functionalize(views_and_writes)), x
    )


@pair("`save_case` and `load_case`", "`json` on the same numbers")
def files(large):
    x = image(large)
    case = stridewise.trace(views_and_writes, x)

    def ours():
        stridewise.save_case(case, "case.json")
        return stridewise.load_case("case.json")

    def theirs():
        Path("x.json").write_text(json.dumps(x.flatten().tolist()))
        return np.array(json.loads(Path("x.json").read_text()), "float32")

    return ours, theirs


def compare_by_hand(function, reference, *inputs) -> None:
    torch.testing.assert_close(*(f(*(x.clone() for x in inputs)) for f in (function, reference)))


def compile_and_compare(function, *inputs, backend="aot_eager") -> None:
    torch.compiler.reset()
    compare_by_hand(torch.compile(function, backend=backend), function, *inputs)


@pair("`replay` on `torch`", "two calls and `assert_close`")
def replaying(large):
    x = image(large)
    case = stridewise.trace(views_and_writes, x)
    return partial(stridewise.replay, case, "torch"), partial(compare_by_hand, *[views_and_writes] * 2, x)


def overlapping_write(x):
    """Known defect A1: torch.compile loses this write."""
    x.view(-1).unfold(0, 1, 2).add_(10)
    return x


@pair("`diagnose` of a failure", "one compile")
def diagnosing(large):
    x = image(large)
    case = stridewise.trace(overlapping_write, x)

    def theirs():
        torch.compiler.reset()
        torch.compile(overlapping_write, backend="aot_eager")(x.clone())

    return partial(stridewise.diagnose, case, "torch-aot-eager"), theirs


@pair("`assert_matches`", "two calls and `assert_close`")
def matching(large):
    function, inputs = partial(F.conv_transpose2d, stride=2, groups=2), with_weight(large)
    case = stridewise.trace(function, *inputs)
    ours = partial(stridewise.assert_matches, F.conv_transpose2d, case, "torch")
    return ours, partial(compare_by_hand, function, function, *inputs)


def run_hypothesis(strategy, test, large: bool) -> None:
    """Run the test on 50 examples, or on 1,200."""
    options = settings(
        max_examples=1200 if large else 50, deadline=None, database=None, phases=[Phase.generate]
    )
    options(given(strategy)(lambda example: test(example) and None))()


IMAGES = arrays(
    "float32", array_shapes(min_dims=4, max_dims=4, min_side=3, max_side=6), elements=st.integers(-9, 9)
)
WINDOWS = st.tuples(IMAGES, st.integers(1, 3), st.integers(1, 3), st.integers(0, 2))


def compare_unfold(example) -> None:
    x, kernel_size, stride, padding = example
    function = partial(F.unfold, kernel_size=kernel_size, stride=stride, padding=padding)
    compare_by_hand(function, function, torch.from_numpy(x))


@pair("`strategies.cases`", "Hypothesis's `arrays`")
def drawing(large):
    ours, theirs = (partial(run_hypothesis, s, id, large) for s in (strategies.cases("unfold"), WINDOWS))
    return ours, theirs


@pair("`check`", "a Hypothesis test with `assert_close`")
def checking(large):
    ours = partial(stridewise.check, F.unfold, "unfold", "torch", max_examples=1200 if large else 50)
    return ours, partial(run_hypothesis, WINDOWS, compare_unfold, large)


@pair("`check_model`", "`torch.compile` and `assert_close`")
def checking_a_model(large):
    model, inputs = stack_of_layers(large)
    ours = partial(stridewise.check_model, partial(stack_of_layers, large), "torch-inductor")
    return ours, partial(compile_and_compare, model, *inputs, backend="inductor")


@pair("`cured`", "the same compile without it")
def curing(large):
    model, inputs = stack_of_layers(large)
    theirs = partial(compile_and_compare, model, *inputs, backend="inductor")

    def ours():
        with stridewise.cured():
            theirs()

    return ours, theirs


def python(*arguments: str) -> Call:
    """Make a call that runs Python. Exit status 1 only says that a Case failed."""

    def call() -> None:
        result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
        if result.returncode > 1 or "Traceback" in result.stderr:
            raise RuntimeError(result.stderr)

    return call


command = partial(python, "-m", "stridewise")


@pair("`import stridewise.oracle`, and all of it", "`import numpy`")
def importing(large):
    ours = "from stridewise import *" if large else "import stridewise.oracle"
    return python("-c", ours), python("-c", "import numpy")


@pair("`stridewise known`, one and all", "`import numpy`")
def listing_defects(large):
    return command("known", *([] if large else ["A2"])), python("-c", "import numpy")


@pair("`stridewise --help`, and `backends`", "`import numpy`, and the frameworks")
def listing_backends(large):
    if large:
        return command("backends"), python("-c", "import torch, tvm, onnxruntime")
    return command("--help"), python("-c", "import numpy")


def add_case_command(name: str) -> None:
    @pair(f"`stridewise {name}` of a failure", "its standalone script")
    def calls(large):
        x = image(large)[:1, :4].clone()  # the script holds each number as text
        stridewise.save_case(stridewise.trace(overlapping_write, x), "case.json")
        command("replay", "case.json", "--backend=torch-aot-eager", "--script=script.py")()
        return command(name, "case.json", "--backend=torch-aot-eager"), python("script.py")


add_case_command("replay")
add_case_command("diagnose")


def suite_options(large: bool) -> list[str]:
    return ["--backend=torch", f"--max-examples={200 if large else 5}"]


def add_report_command(name: str, *arguments: str) -> None:
    @pair(f"`stridewise {name}`", "`import numpy` and `json.load`")
    def calls(large):
        command("run", "-n1", *suite_options(large), "--report-json=a.json")()
        return command(name, *arguments), python("-c", "import json, numpy; json.load(open('a.json'))")


add_report_command("report", "a.json", "--report-html=a.html")
add_report_command("diff", "a.json", "a.json")


@pair("`stridewise run` of one property", "a Hypothesis test with as many examples")
def running(large):
    examples = 1200 if large else 50
    by_hand = (
        f"import sys; sys.path.append({str(Path(__file__).parents[2])!r})\n"
        "from benchmarks.speed.interface_pairs import *\n"
        f"run_hypothesis(WINDOWS, compare_unfold, {large})"
    )
    ours = command("run", "-n1", "--backend=torch", "--only=windows/unfold", f"--max-examples={examples}")
    return ours, python("-c", by_hand)
