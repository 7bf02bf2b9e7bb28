"""The backends that run Cases through torch.compile and torch.export."""

import os
import shutil
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from stridewise.backends.lazy import torch, torch_runtime
from stridewise.backends.protocol import BackendUnavailable, Environment
from stridewise.backends.torch import source
from stridewise.backends.torch.base import TorchSourceBackend
from stridewise.backends.torch.models import TorchCompile, TorchExport
from stridewise.backends.torch.shortcuts import without_bookkeeping
from stridewise.backends.torch.statements import TorchStatements, call_lines, flat_inputs, strided_inputs
from stridewise.case import Case, Input, features
from stridewise.case.features import CPU_THREADS, PLAIN_COMPILE, WARM_CACHE, Feature
from stridewise.case.operations import Kind, Trait
from stridewise.case.printing import literal, tuple_items
from stridewise.case.strides import is_dense

_BUILT_IN_NAMES = {"aot_eager": "torch-aot-eager", "inductor": "torch-inductor"}
_MAX_THREADS = 64
# A fused multiply-add skips a rounding and an overflow, also where results must be exact. Inductor's C++
# does not fuse, but Triton does: torch 2.9 leaves that to Triton's variable, and 2.13 to its own option.
NO_FUSED_MULTIPLY_ADD = (
    "import torch._inductor.config",
    "torch._inductor.config.emulate_precision_casts = True",
    'os.environ["TRITON_DEFAULT_FP_FUSION"] = "0"',
)
# Dim.AUTO lets export fix or relate sizes. torch.compile would compile again for sizes that break those.
_EXPORT_AGAIN_IF_SIZES_DIFFER = """\
try:
    compiled._guards_fn(*{later})
except AssertionError:  # export has fixed or related some sizes
    {export}"""


def _compile_call(compiler: str, case: Case) -> str:
    """Write the call of torch.compile with the keywords that the Case's options ask for."""
    shapes = case.options.get(Feature.DYNAMIC_SHAPES)
    dynamic = None if shapes == features.AUTOMATIC else bool(shapes)
    keywords = {"backend": compiler, "fullgraph": not features.steps_after_breaks(case), "dynamic": dynamic}
    if case.options.get(PLAIN_COMPILE):
        keywords = {} if compiler == "inductor" else {"backend": compiler}
        if dynamic:
            keywords["dynamic"] = True
    arguments = ["program", *(f"{name}={literal(value)}" for name, value in keywords.items())]
    return f"torch.compile({', '.join(arguments)})"


def _set_threads(case: Case) -> str:
    return f"torch.set_num_threads({literal(case.options.get(CPU_THREADS) or 1)})"


def _assumed_by_export(view: Input) -> tuple[Any, ...]:
    """Return what must not change about an input between calls of a program exported with dynamic sizes.

    That is its dtype, its offset, which sizes are 0 or 1, and the order of its strides. If its elements have
    gaps or overlap, all its sizes and strides count. PyTorch does not check these itself.
    """
    long_axes = [axis for axis, extent in enumerate(view.shape) if extent > 1]
    layout = sorted(long_axes, key=view.strides.__getitem__) if is_dense(*view.geometry) else view.geometry
    return view.dtype, view.offset, [min(extent, 2) for extent in view.shape], layout


class _CompilerBackend(TorchSourceBackend):
    fills = 3
    selective = True
    imports: Sequence[str] = ("torch._dynamo", "torch.export._trace")

    def unsupported(self, case: Case) -> str | None:
        return super().unsupported(case) if case.steps else "a program without steps has nothing to compile"

    def build_key(self, case: Case) -> str:
        return case.structure

    def set_up_for(self, case: Case) -> AbstractContextManager[object]:
        return without_bookkeeping()


class CompileBackend(_CompilerBackend):
    features = frozenset({"gradients", "recompiles", *Feature})

    def __init__(self, compiler: str, device: str = "cpu") -> None:
        self.compiler, self.device = compiler, device
        self.name = f"torch-compile:{compiler}:{device}"
        relative = _BUILT_IN_NAMES.get(compiler)
        if relative and device == "cpu":
            self.name = relative
        else:
            self.inherits_from = (relative,) if relative else ()
            # Other compilers promise no strides, and on a GPU Inductor pads them and changes layouts.
            self.features -= {Feature.COMPILED_STRIDES}
        if compiler == "inductor" and device.startswith("cuda"):
            self.inherits_from = ("torch-inductor-cuda", *self.inherits_from)
        if compiler == "inductor" and device != "cpu":
            self.setup = "\n".join([self.setup, "import os", *NO_FUSED_MULTIPLY_ADD])
        variants: dict[str, tuple[Any, ...]] = {PLAIN_COMPILE: (False, True, True, True)}
        if device == "cpu":
            # Inductor writes other code if threads and cores are equally many, so two counts are tried.
            variants[CPU_THREADS] = (None,) * 6 + (2, 3)
        if compiler == "inductor":  # no other compiler's graphs are cached
            variants[WARM_CACHE] = (False,) * 49 + (True,)
        self.variants = variants
        self.features |= variants.keys()
        self.examples = 36 if compiler == "inductor" else 420
        self.timeout = 300  # the first compile also probes the C++ compiler and precompiles headers
        self.transforms_convolutions = device != "cpu"

    def unsupported(self, case: Case) -> str | None:
        threads = case.options.get(CPU_THREADS) or 1
        if type(threads) is not int or not 1 <= threads <= _MAX_THREADS:
            return f"the option {CPU_THREADS} must be a whole number from 1 to {_MAX_THREADS}"
        inputs = {view.name for view in case.inputs}
        if any(step.operation.kind is Kind.METADATA and step["input"].name in inputs for step in case.steps):
            return "Dynamo breaks the graph at an in-place change of an input's shape"
        return super().unsupported(case)

    def model_compiler(self) -> TorchCompile:
        return TorchCompile(self.compiler, self.device)

    def warm_up(self) -> None:
        # A build for an accelerator would touch it while compiling, even for the CPU.
        if self.name in _BUILT_IN_NAMES.values() and not torch.accelerator.current_accelerator():
            exec(self.setup, self._namespace)
            torch_runtime.reset_compiler()
            with without_bookkeeping():
                torch.compile(lambda x: x.t() + 1, backend=self.compiler)(torch.ones(2, 3))

    def start(self) -> Environment:
        available = torch.compiler.list_backends(exclude_tags=())
        if self.compiler not in available:
            names = ", ".join(available)
            raise BackendUnavailable(f"torch.compile has no backend {self.compiler!r}; it has {names}")
        has_cxx = shutil.which(os.environ.get("CXX", "g++")) or shutil.which("clang++")
        if self.compiler == "inductor" and not has_cxx:
            raise BackendUnavailable(
                "inductor needs a C++ compiler: install g++ (apt-get install g++), or set CXX"
            )
        return super().start()

    def define(self, case: Case) -> Any:
        torch_runtime.reset_compiler()
        return super().define(case)

    def set_up_for(self, case: Case) -> AbstractContextManager[object]:
        exec(_set_threads(case), self._namespace)
        return super().set_up_for(case)

    def observed_aspects(self, case: Case) -> tuple[str, ...]:
        return ("strides", "storages") if case.options.get(Feature.COMPILED_STRIDES) else ("storages",)

    def exact_settings(self, case: Case) -> list[str]:
        is_inductor = self.compiler == "inductor"
        # The C++ that Inductor writes depends on the number of threads.
        if self.device == "cpu" and (is_inductor or case.options.get(CPU_THREADS)):
            return [_set_threads(case)]
        may_fuse = is_inductor and case.has(Trait.ARITHMETIC)
        return [*super().exact_settings(case), *(NO_FUSED_MULTIPLY_ADD if may_fuse else ())]

    def statements(self, case: Case) -> TorchStatements:
        first_inputs = strided_inputs(case, case.first_call, self.device).lines if case.first_call else ()
        return TorchStatements(
            definitions=[source.program_source(case)],
            inputs=strided_inputs(case, case.inputs, self.device),
            example_inputs=first_inputs,
            compiling=[f"compiled = {_compile_call(self.compiler, case)}"],
            calls_in_build=True,
            warms_caches=bool(case.options.get(WARM_CACHE)),
            call=[*call_lines(case, "compiled"), *self.wait_for_device(), "require_compiled()"],
            only_for={"require_compiled()": "require_compiled"},
            fallbacks="left_to_eager()",
        )


class ExportBackend(_CompilerBackend):
    """Runs Cases through torch.export, and then rewrites their ops as simpler ones by `run_decompositions`.

    Export assumes that inputs share no memory. If some do, the exported program takes one tensor for each
    buffer, and makes the inputs as views of those.
    """

    name = "torch-export"
    features = frozenset(
        {"gradients", Feature.MIXED_DTYPES, Feature.DYNAMIC_SHAPES, Feature.CUSTOM_OPERATORS}
    )

    def model_compiler(self) -> TorchExport:
        return TorchExport()

    def unsupported(self, case: Case) -> str | None:
        if case.upstream and case.shares_storage:
            return "an exported graph cannot take the gradients of inputs that share storage"
        if case.options.get(Feature.DYNAMIC_SHAPES):
            if any(len({view.buffer for view in call}) < len(call) for call in case.calls):
                return "inputs that share storage are cut inside the program, at fixed sizes"
            if list(map(_assumed_by_export, case.calls[0])) != list(map(_assumed_by_export, case.inputs)):
                return "an exported program takes only inputs that are laid out as its examples were"
        return super().unsupported(case)

    def statements(self, case: Case) -> TorchStatements:
        if case.shares_storage:
            program = source.flat_program_source(case, return_buffers=False)
            arguments, inputs = source.flat_names(case), flat_inputs(case)
        else:
            program = source.program_source(case)
            arguments = [view.name for view in case.parameters]
            inputs = strided_inputs(case, case.inputs)
        passed = f"({tuple_items(arguments)})"
        export = "compiled = torch.export.export(Program(), {}).run_decompositions().module()".format
        example_inputs, compiling = [], [export(passed)]
        if case.options.get(Feature.DYNAMIC_SHAPES):
            example_inputs = [*strided_inputs(case, case.calls[0]).lines, f"_first = {passed}", *inputs.lines]
            again = export(f"{passed}, dynamic_shapes=_axes")
            compiling = [
                "_axes = [[torch.export.Dim.AUTO] * tensor.dim() for tensor in _first]",
                export("_first, dynamic_shapes=_axes"),
                _EXPORT_AGAIN_IF_SIZES_DIFFER.format(later=passed, export=again),
            ]
        return TorchStatements(
            definitions=[source.as_module(program)],
            inputs=inputs,
            example_inputs=example_inputs,
            compiling=compiling,
            call=call_lines(case, "compiled", arguments),
        )
