"""A script that shows a whole model's failure with the frameworks alone."""

import linecache
import re
import sys
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import cloudpickle
import torch

from stridewise.backends.models import ModelCompiler
from stridewise.models.recording.variables import is_users
from stridewise.models.whole.comparing import Comparison
from stridewise.models.whole.parts import code_of
from stridewise.models.whole.reference import Reference
from stridewise.models.whole.runs import Key, Kind, Run, upstream_gradient

_TEMPLATE = '''\
# {message}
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
{backward}\
    result = results[{call}]
{variables}\
    return {got} if compiled else {expected}


{settings}
expected, got = (torch.as_tensor(observe(compiled)).detach().cpu() for compiled in (False, True))
torch.testing.assert_close(got, expected, rtol=0, atol={allowance:.3g}, equal_nan=True)
'''
_BACKWARD = """\
        for tensor in saved["trained"]:
            tensor.grad = None
        roots = torch.utils._pytree.tree_leaves(results[-1])
        roots = [root for root in roots if getattr(root, "requires_grad", False)]
        upstream = saved["upstream"][len(results) - 1]
        torch.autograd.backward(roots, [each.to(root.device) for root, each in zip(roots, upstream)])
"""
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


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch.library.CustomOpDef):
            functions = (value._abstract_fn, value._backward_fn, value._setup_context_fn)
            return _operator_from, (value._qualname, value._init_fn, value._schema, *functions)
        return super().reducer_override(value)


@contextmanager
def _with_users_code_by_value() -> Iterator[None]:
    """Have cloudpickle embed the user's code, so that a script needs none of the user's modules."""
    modules = [each for name, each in sys.modules.items() if name == __name__ or _is_users_module(name, each)]
    with ExitStack() as undo:
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
            undo.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


def _is_users_module(name: str, module: Any) -> bool:
    namespace = getattr(module, "__dict__", {})
    return namespace.get("__name__") == name and bool(namespace.get("__file__")) and is_users(namespace)


def _expression(path: str) -> str:
    if path.startswith("the base of "):
        return f"{_expression(path.removeprefix('the base of '))}._base"
    return re.sub(r"\.(\d+)\b", r"._modules['\1']", path).replace("''", "")


def _observed(run: Run, key: Key | None, comparison: Comparison) -> str:
    """Write a Python expression for the wrong tensor, with the names that this run has for it."""
    if key is None or key not in run.readings:
        return "0"
    own = _expression(run.readings[key].name)
    if comparison.shared_with is None:
        return own
    slot = comparison.shared_with
    other = _expression(
        slot if isinstance(slot, str) else run.readings[Key(key.call, Kind.RESULT, slot)].name
    )
    return f"({own}.untyped_storage().data_ptr() == {other}.untyped_storage().data_ptr())"


def _commented_source(model: Any) -> str:
    if (code := code_of(model)) is None:
        return textwrap.indent(f"{model!r}\n", "# ")
    last = max(end or 0 for _, end, _, _ in code.co_positions())
    lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 : last]
    return textwrap.indent(textwrap.dedent("".join(lines)), "#     ").rstrip() + "\n"


def _data(reference: Reference, options: Mapping[str, Any], calls: int) -> dict[str, Any]:
    from torch._library.custom_ops import OPDEFS

    subject, plan = reference.subject, reference.plan
    subject.reset(plan)
    example, *given = (subject.arguments(plan, call) for call in (1, *range(1, calls + 1)))
    roots = [(key, reference.run.readings[key].value) for key in sorted(reference.run.roots)]
    return {
        # They come first, since the model's code may name them only as torch.ops.library.name.
        "operators": [
            each for each in OPDEFS.values() if is_users(getattr(each._init_fn, "__globals__", {}))
        ],
        "model": subject.model,
        "options": dict(options),
        "example": (example.args, example.kwargs),
        "calls": [(each.args, each.kwargs) for each in given],
        "trained": [tensor for tensor in subject.tensors.values() if tensor.requires_grad],
        "upstream": [
            [
                upstream_gradient(value, subject.seed + int(key.slot))
                for key, value in roots
                if key.call == call
            ]
            for call in range(1, calls + 1)
        ],
    }


def write_script(
    reference: Reference,
    run: Run | None,
    comparison: Comparison,
    compiler: ModelCompiler,
    options: Mapping[str, Any],
    with_eager_random_numbers: bool,
    stem: str,
) -> str:
    """Write STEM.pt, which holds the model and its inputs, and return the script that loads it."""
    if (definitions := compiler.definitions()) is None:
        raise ValueError("the backend's `compile` can be neither quoted nor imported")
    key, plan = comparison.wrong, reference.plan
    calls = key.call if key and key.kind is not Kind.KEPT_RESULT else len(plan.data)
    data = Path(f"{stem}.pt").absolute()
    data.parent.mkdir(parents=True, exist_ok=True)
    with _with_users_code_by_value():
        pickling = SimpleNamespace(__name__="cloudpickle", Pickler=_Pickler)
        torch.save(_data(reference, compiler.keywords(options), calls), data, pickle_module=pickling)
    expected = _observed(reference.run, key, comparison)
    names = set(re.findall(r"(?<![\w.'])[A-Za-z_]\w*", expected)) - {"model", "args", "kwargs", "result"}
    has_allowance = key and comparison.shared_with is None and reference.run.readings[key].value is not None
    settings = [f"torch.set_grad_enabled({plan.gradients})"]
    for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
        settings.append(
            f"torch.autocast({device!r}, {torch.get_autocast_dtype(device)}, cache_enabled=False).__enter__()"
        )
    if with_eager_random_numbers:
        settings += ["import torch._inductor.config", "torch._inductor.config.fallback_random = True"]
    return _TEMPLATE.format(
        message=" ".join(str(comparison.verdict).split()),
        source=_commented_source(reference.subject.model),
        definitions="\n\n\n".join(definitions),
        data=str(data),
        device=compiler.script_device,
        function=compiler.function,
        backward=_BACKWARD if plan.backward else "",
        call=key.call - 1 if key else -1,
        variables="".join(_VARIABLES.format(name=name) for name in sorted(names)),
        got=_observed(run, key, comparison) if run else expected,
        expected=expected,
        settings="\n".join(settings),
        allowance=float(reference.allowance(key).nan_to_num(0, 0).max()) if key and has_allowance else 0,
    )
