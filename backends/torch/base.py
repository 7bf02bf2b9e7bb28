"""The base class of the backends that run torch code: eager PyTorch, its compilers, and XLA."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from typing import Any

from stridewise.backends.embedding import public_names
from stridewise.backends.lazy import torch_runtime
from stridewise.backends.protocol import AdapterLimit, Backend, Environment, Observation
from stridewise.backends.reproducer import Reproducer
from stridewise.backends.torch.device import claim_device
from stridewise.backends.torch.names import with_free_names
from stridewise.backends.torch.source import has_padding_pairs
from stridewise.backends.torch.statements import HELPER_MODULES, Namespace, TorchStatements
from stridewise.case import Case, Step
from stridewise.case.dtypes import FLOATS
from stridewise.case.operations import Trait
from stridewise.case.printing import literal

ONE_THREAD = "torch.set_num_threads(1)"
# TF32 rounds the factors of float32 products to 10 bits. cuDNN uses it by default, and cuBLAS does if
# TORCH_ALLOW_TF32_CUBLAS_OVERRIDE is set.
NO_TF32 = "torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False"


def _lacks_kernel(step: Step, dtype: str) -> bool:
    """Does the step apply an operation to a dtype for which PyTorch has no kernel on the CPU?"""
    if step.op == "avg_pool" and step.rank == 3 and dtype in ("float16", "bfloat16"):
        return True
    if dtype in FLOATS or (step.op, dtype) == ("conv_transpose", "int64"):
        return False
    # Unfold in three dimensions is made of views, which take any dtype.
    return step.has(Trait.CONVOLUTION, Trait.SPREADS) or (step.op == "unfold" and step.rank < 3)


def missing_kernel(case: Case) -> str | None:
    """Say why PyTorch has no kernel for some step of the Case, or return None if no such step is found."""
    dtypes = {view.name: view.dtype for view in case.inputs}  # of the tensors whose dtype is plain to see
    for step in case.steps:
        if step.has(Trait.POOL) and has_padding_pairs(step):
            return "PyTorch's pools have no asymmetric padding"
        dtype = step.arguments.get("dtype") or dtypes.get(step["input"].name)
        if dtype is None:
            continue
        if _lacks_kernel(step, dtype):
            return f"PyTorch has no {step.op} for {dtype}"
        if dtype in FLOATS or not step.has(Trait.ARITHMETIC, Trait.COMPARISON):  # these may promote
            dtypes.update(dict.fromkeys(step.results, dtype))
    return None


class TorchSourceBackend(Backend):
    """The base of the backends that run a Case by writing it as torch statements and executing those."""

    features = frozenset({"gradients"})
    device = "cpu"
    # Statements that each worker executes once, when it starts.
    setup = f"{ONE_THREAD}\n{NO_TF32}"
    imports: Sequence[str] = ()  # modules that each forked worker would otherwise import anew

    @abstractmethod
    def statements(self, case: Case) -> TorchStatements:
        """Return the Python statements that define the Case's program, compile it and call it."""

    def observed_aspects(self, case: Case) -> tuple[str, ...]:
        """Name which of the results' "strides" and "storages" (what shares memory) are to be checked too."""
        return ()

    def exact_settings(self, case: Case) -> list[str]:
        """Return the statements, such as a thread count, that a script needs to reproduce the result."""
        if not case.has(Trait.CONVOLUTION):
            return []
        return [ONE_THREAD] if self.device == "cpu" else [NO_TF32]

    def wait_for_device(self) -> list[str]:
        """Return statements that wait until the device has finished, so that its errors surface."""
        return [f"torch.cuda.synchronize({literal(self.device)})"] if self.device.startswith("cuda") else []

    def unsupported(self, case: Case) -> str | None:
        no_floats = all(view.dtype not in FLOATS for view in case.inputs)
        if self.device != "cpu" and case.has(Trait.CONVOLUTION) and no_floats:
            return "only the CPU has integer convolutions"
        return missing_kernel(case)

    def preload(self) -> None:
        self._namespace = {"rewrites": import_module("stridewise.rewrites"), **public_names(*HELPER_MODULES)}
        for module in self.imports:
            import_module(module)

    def start(self) -> Environment:
        exec(self.setup, self._namespace)
        return claim_device(self.device, self.worker_index)

    def define(self, case: Case) -> tuple[TorchStatements, Namespace]:
        """Write the Case as torch code and execute its definitions. Return the code and the globals."""
        # The helpers are looked up anew, since a patch may have replaced one. The namespace gets no
        # __name__, because Dynamo would try to import the module of that name.
        namespace = self._namespace | public_names(*HELPER_MODULES)
        try:
            statements = self.statements(with_free_names(case))
            exec("\n".join(statements.definitions), namespace)
        except Exception as error:  # a bug of the adapter must not look like the framework's refusal
            raise AdapterLimit(f"cannot write the case as torch code: {error!r}") from error
        return statements, namespace

    def set_up_for(self, case: Case) -> AbstractContextManager[object]:
        """Return a context manager that applies the settings under which the Case is compiled and run."""
        return nullcontext()

    def build(self, case: Case) -> tuple[TorchStatements, Namespace]:
        with self.set_up_for(case):
            statements, namespace = self.define(case)
            return statements, namespace | {"compiled": statements.build(namespace, case)}

    def run(self, program: Any, case: Case) -> Observation:
        statements, namespace = program
        with self.set_up_for(case):
            scope = statements.run(namespace, case)
            aspects = self.observed_aspects(case)
        outputs = scope["outputs"]
        buffers = [eval(buffer, scope) for buffer in statements.inputs.buffers]
        tensors = (*buffers, *outputs)
        return Observation(
            outputs=list(map(torch_runtime.to_array, outputs)),
            buffers=list(map(torch_runtime.to_array, buffers)),
            strides=[output.stride() for output in outputs] if "strides" in aspects else None,
            storages=[t.untyped_storage().data_ptr() for t in tensors] if "storages" in aspects else None,
            fallbacks=eval(statements.fallbacks, scope),
        )

    def reproducer(self, case: Case, example: Case | None = None) -> Reproducer:
        return self.statements(with_free_names(case)).script_parts(case, example, self.exact_settings(case))
