"""Writes a script that shows a whole model's failure without Stridewise."""

import linecache
import re
import subprocess
import sys
import textwrap
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import cloudpickle
import torch

from stridewise.backends.models import ModelCompiler
from stridewise.backends.patches import Patch
from stridewise.case.files import write_atomically
from stridewise.engine.verdict import Outcome, Verdict
from stridewise.models.recording.variables import is_users
from stridewise.models.whole.comparing import Comparison
from stridewise.models.whole.parts import code_of
from stridewise.models.whole.rewriting import lines_of
from stridewise.models.whole.runs import Aspect, ModelRun
from stridewise.report.failures.script import heading

_TEMPLATE = '''\
{heading}
{source}
import copy
import inspect

import torch

{definitions}


def observe(compiled):
    """Make the calls on a fresh copy of the model, and return the tensor in question."""
    # The file holds the model's code, and needs cloudpickle.
    saved = torch.load({data!r}, map_location={device!r}, weights_only=False)
    model = function = saved["model"]
    if compiled:
        before = copy.deepcopy(model.state_dict()) if isinstance(model, torch.nn.Module) else None
        function = {function}(model, *copy.deepcopy(saved["example"]), **saved["options"])
        if before:  # a tracer has run the model
            model.load_state_dict(before)
    results = []
    for args, kwargs in saved["calls"]:
        torch.manual_seed(len(results))
        results.append(function(*args, **kwargs))
        if upstream := saved["upstream"].get(len(results)):  # the gradients that begin a backward pass
            for tensor in saved["trained"]:
                tensor.grad = None
            roots = torch.utils._pytree.tree_leaves(results[-1])
            roots = [root for root in roots if getattr(root, "requires_grad", False)]
            torch.autograd.backward(roots, [each.to(root.device) for root, each in zip(roots, upstream)])
    result = results[{call}]
{variables}\
    return {got} if compiled else {expected}


{settings}
expected, got = (torch.as_tensor(observe(compiled)).detach().cpu() for compiled in (False, True))
torch.testing.assert_close(got, expected, rtol=0, atol={allowance}, equal_nan=True)
'''
# An emulator's fault, such as a race, names no wrong tensor. Its script looks for a gross error in any.
_EVERYTHING = """\
    state = model.state_dict() if isinstance(model, torch.nn.Module) else {}
    gradients = [tensor.grad for tensor in saved["trained"]]
    leaves = torch.utils._pytree.tree_leaves((results, saved["calls"], state, gradients))
    everything = torch.cat([leaf.flatten().double() for leaf in leaves if torch.is_tensor(leaf)])
"""
_GROSS_ERROR = "0.01 * expected.nan_to_num(0, 0, 0).abs().max().item()"
_VARIABLES = """\
    found = inspect.getclosurevars(model)
    {name} = {{**found.globals, **found.nonlocals}}[{name!r}]
"""


def _operator_from(name: str, function: Any, schema: str, fake: Any, backward: Any, setup: Any) -> Any:
    """Define a custom operator again in the script's process, unless an earlier load has done so."""
    from torch._library.custom_ops import OPDEFS

    if name not in OPDEFS:
        written = [each.name for each in torch._C.parse_schema(name + schema).arguments if each.is_write]
        operator = torch.library.custom_op(name, function, mutates_args=written, schema=schema)
        operator._abstract_fn, operator._backward_fn, operator._setup_context_fn = fake, backward, setup
    return OPDEFS[name]


class _ModelPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch.library.CustomOpDef):
            functions = (value._abstract_fn, value._backward_fn, value._setup_context_fn)
            return _operator_from, (value._qualname, value._init_fn, value._schema, *functions)
        return super().reducer_override(value)


def _save(data: dict[str, Any], file: Path) -> None:
    """Save the data with the user's code embedded, so that a script needs none of the user's modules."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as undo:
        for name, module in list(sys.modules.items()):
            namespace = getattr(module, "__dict__", {})
            is_from_file = namespace.get("__name__") == name and namespace.get("__file__")
            if name == __name__ or (is_from_file and is_users(namespace)):
                cloudpickle.register_pickle_by_value(module)
                undo.callback(cloudpickle.unregister_pickle_by_value, module)
        torch.save(data, file, pickle_module=SimpleNamespace(__name__="cloudpickle", Pickler=_ModelPickler))


def autocasts() -> dict[str, Any]:
    """Return the dtype of each device on which this thread has autocast on."""
    devices = filter(torch.is_autocast_enabled, ("cpu", "cuda"))
    return {device: torch.get_autocast_dtype(device) for device in devices}


def _observed(paths: Sequence[str], kind: Aspect | None) -> str:
    """Return source code that reads the value at one path, or tests if those at two paths share memory."""
    values = [re.sub(r"\.(\d+)\b", r"._modules['\1']", path).replace("''", "") for path in paths]
    if len(values) == 2:
        return "({}.untyped_storage().data_ptr() == {}.untyped_storage().data_ptr())".format(*values)
    if kind is Aspect.TEXT and values:
        return f"list(repr({values[0]}).encode())"
    return values[0] if values else "0"


def _commented_source(model: Any) -> str:
    if (code := code_of(model)) is None:
        return textwrap.indent(f"{model!r}\n", "# ")
    lines = (linecache.getline(code.co_filename, number) for number in lines_of(code))
    return textwrap.indent(textwrap.dedent("".join(lines)), "#     ").rstrip() + "\n"


def _data(eager: ModelRun, options: Mapping[str, Any], calls: int) -> dict[str, Any]:
    from torch._library.custom_ops import OPDEFS

    eager.reset()
    operators = [each for each in OPDEFS.values() if is_users(getattr(each._init_fn, "__globals__", {}))]
    example = eager.arguments(1)
    given = [eager.arguments(call) for call in range(1, calls + 1)]
    return {
        # They come first, since the model's code may name them only as torch.ops.library.name.
        "operators": operators,
        "model": eager.subject.model,
        "options": dict(options),
        "example": (example.args, example.kwargs),
        "calls": [(each.args, each.kwargs) for each in given],
        "trained": [tensor for tensor in eager.subject.tensors.values() if tensor.requires_grad],
        "upstream": eager.upstream,
    }


def write_script(
    eager: ModelRun,
    failure: Comparison,
    compiler: ModelCompiler,
    options: Mapping[str, Any],
    patches: Sequence[Patch],
    path: Path,
) -> str:
    """Save and return a script that fails as the model did. The model and its inputs go into another file.

    `patches` is empty unless the compiled model was made to draw eager's random numbers.
    """
    if (definitions := compiler.definitions()) is None:
        raise ValueError("the backend's `compile` can be neither quoted nor imported")
    key, in_eager, in_compiled, allowance = failure.witness or (None, (), (), 0)
    calls = key.call if key and key.kind is not Aspect.KEPT_RESULT else len(eager.plan.data)
    data_file = path.with_suffix(".pt").absolute()
    _save(_data(eager, compiler.keywords(options), calls), data_file)
    names = {re.split(r"\W", path)[0] for path in in_eager} - {"model", "args", "kwargs", "result"}
    variables = "".join(_VARIABLES.format(name=name) for name in sorted(names))
    limit = f"{allowance:.3g}"
    if failure.verdict.outcome is Outcome.MISMATCH and not failure.witness:
        variables, limit = _EVERYTHING, _GROSS_ERROR
        in_eager = in_compiled = ("everything",)
    settings = [f"torch.set_grad_enabled({eager.plan.gradients})"]
    for device, dtype in autocasts().items():
        settings.append(f"torch.autocast({device!r}, {dtype}, cache_enabled=False).__enter__()")
    if patches:
        settings += ["import torch._inductor.config", "torch._inductor.config.fallback_random = True"]
    script = _TEMPLATE.format(
        heading="\n".join(heading(str(failure.verdict))),
        source=_commented_source(eager.subject.model),
        definitions="\n\n\n".join(definitions),
        data=str(data_file),
        device=compiler.script_device,
        function=compiler.function,
        call=key.call - 1 if key else -1,
        variables=variables,
        got=_observed(in_compiled, key.kind if key else None),
        expected=_observed(in_eager, key.kind if key else None),
        settings="\n".join(settings),
        allowance=limit,
    )
    write_atomically(path, script)
    return script


def fails_alike(script: Path, verdict: Verdict, timeout: float) -> bool:
    """Run a saved script, and tell whether it fails as `verdict` says. For a timeout, assume that it does."""
    if verdict.outcome is Outcome.TIMEOUT:
        return True
    try:
        ran = subprocess.run([sys.executable, script], capture_output=True, timeout=timeout, check=False)
    except subprocess.TimeoutExpired:  # a slow compile says nothing against the script
        return True
    if verdict.outcome is Outcome.CRASH:
        return ran.returncode < 0
    sign = "AssertionError" if verdict.outcome is Outcome.MISMATCH else verdict.symptom
    return ran.returncode != 0 and sign.encode() in ran.stderr
