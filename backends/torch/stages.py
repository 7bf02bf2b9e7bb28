"""Finds the stage of PyTorch at which a program goes wrong, by running it with the later stages left out."""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any
from unittest import mock

from stridewise.backends.lazy import LazyModule, torch
from stridewise.backends.patches import Original, Patch, Trial, wrapping

inductor, config = map(LazyModule, ("torch._inductor.compile_fx", "torch._inductor.config"))
_FUNCTIONALIZATION = "AOTAutograd's functionalization"
# The graph passes that can change a Case, in the order in which each first runs.
_INDUCTOR_PASSES = (
    "remove_noop_ops",
    "constant_fold_uniform_value",
    "pass_pattern_0",
    "pass_pattern_1",
    "reorder_for_locality",
    "post_grad_custom_pre_pass",
    "remove_assert_ops",
    "pass_pattern_2",
    "post_grad_custom_post_pass",
    "reinplace_inplaceable_ops",
)


def without_onednn() -> Any:
    return torch.backends.mkldnn.flags(enabled=False)


@contextmanager
def _not_compiled() -> Iterator[None]:
    with (
        mock.patch("torch.compile", lambda program, **options: program),
        mock.patch("stridewise.backends.torch.runtime.require_compiled"),
    ):
        yield


def _compiled_by(compiler: str) -> Patch:
    @wrapping("torch:compile")
    def compile_with(compile: Original, program: Any, **options: Any) -> Any:
        shared = {name: value for name, value in options.items() if name not in ("mode", "options")}
        return compile(program, **{**shared, "backend": compiler})

    return compile_with


def _configured(name: str, value: Any) -> Patch:
    """Return a patch that sets Inductor's configuration option `name` to `value`."""
    return lambda: config.patch(name, value)


def _take_written_lists_from_their_operands(module: Any) -> None:
    """Make the users of an in-place foreach operation's results read its operands instead.

    Inductor's graphs treat such an operation as returning a list, but its eager kernel returns nothing.
    """
    for node in module.graph.nodes:
        name = getattr(node.target, "_opname", "")
        if name.startswith("_foreach_") and name.endswith("_"):
            for element in list(node.users):
                element.replace_all_uses_with(node.args[0][element.args[1]])
                module.graph.erase_node(element)
    module.recompile()


@wrapping("torch._inductor.compile_fx:compile_fx")
def _without_code_generation(compile_fx: Original, *arguments: Any, **options: Any) -> Any:
    """Makes Inductor apply its graph passes, and then run the graph on eager kernels, generating no code."""

    def run_passes(module: Any, inputs: Any, is_inference: bool = False, **_: Any) -> Any:
        inductor.view_to_reshape(module)
        with inductor.V.set_fake_mode(inductor.fake_tensor_prop(module, inputs)):
            inductor.post_grad_passes(module, is_inference)
        _take_written_lists_from_their_operands(module)
        return torch._functorch.aot_autograd.make_boxed_func(module)

    return compile_fx(*arguments, **{**options, "inner_compile": run_passes})


@wrapping("torch.export:export")
def _not_exported(export: Original, module: Any, *arguments: Any, **options: Any) -> Any:
    return SimpleNamespace(run_decompositions=lambda: SimpleNamespace(module=lambda: module))


def _only_traced() -> Any:
    return mock.patch("torch.export.ExportedProgram.run_decompositions", lambda program: program)


@wrapping("torch.export:ExportedProgram.run_decompositions")
def _only_functionalized(decompose: Original, program: Any) -> Any:
    return decompose(program, {})


def in_export(passes: Trial) -> str:
    """Name the first faulty stage of torch.export. `passes(*patches)` reruns the failure under patches."""
    if passes(_only_functionalized):
        return "export's decompositions"
    if passes(_only_traced):
        return _FUNCTIONALIZATION
    if passes(_not_exported):
        return "export's tracing"
    return "oneDNN" if passes(_not_exported, without_onednn) else "an eager kernel"


def _faulty_pass(passes: Trial) -> str | None:
    """Name the first of Inductor's graph optimizations after which even eager kernels give wrong results."""

    def is_wrong_after(position: int) -> bool:
        later = ",".join(_INDUCTOR_PASSES[position + 1 :])
        return not passes(_without_code_generation, _configured("disabled_passes", later))

    positions = range(len(_INDUCTOR_PASSES))
    if not is_wrong_after(positions[-1]):
        return None
    name = _INDUCTOR_PASSES[bisect_left(positions[:-1], True, key=is_wrong_after)]
    # Eager kernels read a few graphs otherwise than Inductor means them, so the real one must agree.
    return name if passes(_configured("disabled_passes", name)) else None


def _in_inductor(passes: Trial) -> str:
    if not passes(_compiled_by("aot_eager_decomp_partition")):
        return "Inductor's decompositions"
    if name := _faulty_pass(passes):
        return f"Inductor's pass {name}"
    if passes(_configured("max_fusion_size", 1)):
        return "Inductor's fusion of loops"
    if passes(_configured("cpp.simdlen", 1)):
        return "Inductor's vectorization"
    return "oneDNN" if passes(without_onednn) else "Inductor's code generation"


def in_compile(compiler: str, passes: Trial) -> str:
    """Name the first faulty stage of torch.compile. `passes(*patches)` reruns the failure under patches."""
    if compiler not in ("eager", "aot_eager") and passes(_compiled_by("aot_eager")):
        return _in_inductor(passes) if compiler == "inductor" else f"the compiler {compiler}"
    if compiler != "eager" and passes(_compiled_by("eager")):
        return _FUNCTIONALIZATION
    if passes(_not_compiled):
        return "Dynamo"
    return "oneDNN" if passes(_not_compiled, without_onednn) else "an eager kernel"
