"""torch.compile and torch.export."""

import os
import shutil
from importlib import import_module
from typing import Any

from stridewise.backends.protocol import BackendUnavailable, Environment, Observation
from stridewise.backends.reproducer import Draft
from stridewise.backends.torch import script, source
from stridewise.backends.torch.base import ONE_THREAD, TorchSourceBackend
from stridewise.backends.torch.model_compilers import TorchCompile, TorchExport
from stridewise.backends.torch.screens import with_scalar_code, without_code_generation
from stridewise.backends.torch.shortcuts import without_bookkeeping
from stridewise.case import Case, Input
from stridewise.case.features import AUTOMATIC, Feature, steps_after_breaks
from stridewise.case.operations import Kind, Trait
from stridewise.case.printing import function_source, literal, tuple_items
from stridewise.case.strides import is_dense

_BUILT_IN_NAMES = {"aot_eager": "torch-aot-eager", "inductor": "torch-inductor"}
# A fused multiply-add skips a rounding and an overflow, also where results must be exact. Inductor's C++
# does not fuse, but Triton does: torch 2.9 leaves that to Triton's variable, and 2.13 to its own option.
NO_FUSED_MULTIPLY_ADD = (
    "import torch._inductor.config",
    "torch._inductor.config.emulate_precision_casts = True",
    'os.environ["TRITON_DEFAULT_FP_FUSION"] = "0"',
)


def _compile_options(case: Case) -> str:
    """The keyword arguments of torch.compile, apart from the backend."""
    shapes = case.options.get(Feature.DYNAMIC_SHAPES)
    dynamic = None if shapes == AUTOMATIC else bool(shapes)
    return f"fullgraph={not steps_after_breaks(case)}, dynamic={dynamic}"


def _differs_only_in_sizes(first: Input, second: Input) -> bool:
    """Can what is exported for the first take the second? It checks no strides, and assumes sizes above 1."""

    def order(view: Input) -> list[int]:
        axes = [axis for axis, extent in enumerate(view.shape) if extent > 1]
        return sorted(axes, key=lambda axis: view.strides[axis])

    def small_extents(view: Input) -> list[int]:
        return [min(extent, 2) for extent in view.shape]

    if (first.dtype, first.offset, small_extents(first)) != (
        second.dtype,
        second.offset,
        small_extents(second),
    ):
        return False
    both_dense = is_dense(*first.geometry) and is_dense(*second.geometry)
    return first.geometry == second.geometry or (both_dense and order(first) == order(second))


class _CompilerBackend(TorchSourceBackend):
    fills = 3
    selective = True

    def unsupported(self, case: Case) -> str | None:
        return super().unsupported(case) if case.steps else "a program without steps has nothing to compile"

    def preload(self) -> None:
        super().preload()
        for module in ("torch._dynamo", "torch.export._trace"):  # or each child would import them anew
            import_module(module)

    def build_key(self, case: Case) -> str:
        return case.structure

    def build(self, case: Case) -> Any:
        with without_bookkeeping():
            return super().build(case)

    def run(self, program: Any, case: Case) -> Observation:
        with without_bookkeeping():  # other shapes or other sharing may compile again
            return super().run(program, case)


class CompileBackend(_CompilerBackend):
    features = frozenset({"gradients", *Feature})

    def __init__(self, compiler: str, device: str = "cpu") -> None:
        self.compiler, self.device = compiler, device
        self.name = f"torch-compile:{compiler}:{device}"
        if compiler in _BUILT_IN_NAMES and device == "cpu":
            self.name = _BUILT_IN_NAMES[compiler]
        elif compiler in _BUILT_IN_NAMES:
            self.inherits_from = (_BUILT_IN_NAMES[compiler],)
        if compiler == "inductor" and device != "cpu":
            self.setup = "\n".join([self.setup, "import os", *NO_FUSED_MULTIPLY_ADD])
        if compiler not in _BUILT_IN_NAMES or device != "cpu":
            # Other compilers promise no strides, and on a GPU Inductor pads them and changes layouts.
            self.features -= {Feature.COMPILED_STRIDES}
        self.examples = 420
        if compiler == "inductor":
            self.examples = 36
        if self.name == "torch-inductor":
            self.examples = 13
            self.screens = (without_code_generation, with_scalar_code)
            self.screened = {"windows": 2, "layout": 4, "aliasing": 16}
        self.timeout = 300  # the first compile also probes the C++ compiler and precompiles headers
        self.transforms_convolutions = device != "cpu"

    def unsupported(self, case: Case) -> str | None:
        inputs = {view.name for view in case.inputs}
        if any(step.operation.kind is Kind.METADATA and step["input"].name in inputs for step in case.steps):
            return "Dynamo breaks the graph at an in-place change of an input's shape"
        return super().unsupported(case)

    def model_compiler(self) -> TorchCompile:
        return TorchCompile(self.compiler, self.device)

    def warm_up(self) -> None:
        import torch

        # A build for an accelerator would touch it while compiling, even for the CPU.
        if self.name in _BUILT_IN_NAMES.values() and not torch.accelerator.current_accelerator():
            exec(self.setup, self._namespace)
            with without_bookkeeping():
                self._namespace["compile_afresh"](lambda x: x.t() + 1, self.compiler)(torch.ones(2, 3))

    def start(self) -> Environment:
        import torch

        if self.compiler not in (available := torch.compiler.list_backends(exclude_tags=())):
            raise BackendUnavailable(
                f"torch.compile has no backend {self.compiler!r}; it has {', '.join(available)}"
            )
        has_cxx = shutil.which(os.environ.get("CXX", "g++")) or shutil.which("clang++")
        if self.compiler == "inductor" and not has_cxx:
            raise BackendUnavailable(
                "inductor needs a C++ compiler: install g++ (apt-get install g++), or set CXX"
            )
        return super().start()

    def definitions(self, case: Case) -> list[str]:
        device = literal(self.device)
        makers = [source.strided_inputs_source(case, device)]
        if case.first_call:
            makers.append(source.strided_inputs_source(case, device, "first_inputs", case.first_call))
        build = [
            f"built = compile_afresh(program, {literal(self.compiler)}, {_compile_options(case)})",
            f"_, inputs = {'first_inputs' if case.first_call else 'make_inputs'}(buffers)",
            f"{source.call_source(case, 'built')}  # the first call compiles",
            "return built",
        ]
        aspects = ("strides", "storages") if case.options.get(Feature.COMPILED_STRIDES) else ("storages",)
        parts = [function_source("build", ["buffers"], build), source.observed_call_source(case, *aspects)]
        return [source.program_source(case), *makers, *parts]

    def exact_settings(self, case: Case) -> list[str]:
        if self.compiler != "inductor":
            return super().exact_settings(case)
        if self.device == "cpu":
            return [ONE_THREAD]  # the C++ that it writes depends on the number of threads
        return [*super().exact_settings(case), *(NO_FUSED_MULTIPLY_ADD if case.has(Trait.ARITHMETIC) else ())]

    def draft(self, case: Case, example: Case | None) -> Draft:
        options = f"backend={literal(self.compiler)}, {_compile_options(case)}"
        lines = [*self.exact_settings(case), f"compiled = torch.compile(program, {options})"]
        call = script.call_lines(case, "compiled")
        if example or case.first_call:
            lines += [*script.strided_inputs(example or case, case.calls[0], self.device)[0], *call]
        inputs, buffers = script.strided_inputs(case, case.inputs, self.device)
        setup = [*script.with_helpers(source.program_source(case)), "\n".join([*lines, *inputs])]
        return script.torch_draft(case, setup, [*call, *self.wait_for_device()], buffers)


class ExportBackend(_CompilerBackend):
    """torch.export. It assumes distinct inputs, so those that share storage are cut inside the program."""

    name = "torch-export"
    examples = 200
    features = frozenset({"gradients", Feature.MIXED_DTYPES, Feature.DYNAMIC_SHAPES})

    def model_compiler(self) -> TorchExport:
        return TorchExport()

    def unsupported(self, case: Case) -> str | None:
        if case.upstream and case.shares_storage:
            return "an exported graph cannot take the gradients of inputs that share storage"
        if case.options.get(Feature.DYNAMIC_SHAPES):
            if any(len({view.buffer for view in call}) < len(call) for call in case.calls):
                return "inputs that share storage are cut inside the program, at fixed sizes"
            if not all(map(_differs_only_in_sizes, case.calls[0], case.inputs)):
                return "an exported program takes only inputs that are laid out as its examples were"
        return super().unsupported(case)

    def definitions(self, case: Case) -> list[str]:
        if case.shares_storage:
            program = source.flat_program_source(case, return_buffers=False)
            inputs = source.flat_inputs_source(case, '"cpu"', with_views=False)
        else:
            program, inputs = source.program_source(case), source.strided_inputs_source(case, '"cpu"')
        examples = "inputs[:-1]" if case.upstream else "inputs"
        build = ["_, inputs = make_inputs(buffers)", f"return export_and_decompose(program, {examples})"]
        makers = [inputs]
        if case.options.get(Feature.DYNAMIC_SHAPES):
            makers.append(source.strided_inputs_source(case, '"cpu"', "first_inputs", case.calls[0]))
            first = examples.replace("inputs", "first_inputs(buffers)[1]")
            build[-1] = f"return export_for_shapes(program, {first}, {examples})"
        return [
            program,
            *makers,
            function_source("build", ["buffers"], build),
            source.observed_call_source(case),
        ]

    def draft(self, case: Case, example: Case | None) -> Draft:
        if case.shares_storage:
            program = source.flat_program_source(case, return_buffers=False)
            arguments, inputs = source.flat_names(case), script.flat_inputs(case)
            buffers = [f"{name}.flatten()" for name in arguments]
        else:
            program, arguments = source.program_source(case), [view.name for view in case.parameters]
            inputs, buffers = script.strided_inputs(case, case.inputs, "cpu")
        *helpers, program = script.with_helpers(program)
        setup = [*helpers, script.as_module(program), "\n".join([*self.exact_settings(case), *inputs])]
        passed = examples = f"({tuple_items(arguments)})"
        if example:
            lines = script.strided_inputs(example, case.inputs, "cpu")[0]
            lines = script.flat_inputs(example) if case.shares_storage else lines
            setup.insert(-1, "\n".join([*lines, f"_examples = {passed}"]))
            examples = "_examples"
        call = [f"exported = torch.export.export(Program(), {examples}).run_decompositions()"]
        if case.options.get(Feature.DYNAMIC_SHAPES):
            first_inputs, _ = script.strided_inputs(example or case, case.calls[0], "cpu")
            setup.insert(-1, "\n".join([*first_inputs, f"_first = {passed}"]))
            call = [
                "_axes = [[torch.export.Dim.AUTO] * tensor.dim() for tensor in _first]",
                "exported = torch.export.export(Program(), _first, dynamic_shapes=_axes)",
                "exported = exported.run_decompositions()",
                "try:",
                f"    exported.module()._guards_fn(*{examples})",
                "except AssertionError:  # export has fixed or related some sizes",
                f"    exported = torch.export.export(Program(), {examples}, dynamic_shapes=_axes)",
                "    exported = exported.run_decompositions()",
            ]
        call += script.call_lines(case, "exported.module()", arguments)
        return script.torch_draft(case, setup, call, buffers)
