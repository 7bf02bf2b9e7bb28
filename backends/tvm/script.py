"""Chooses which statements of a TVM run a failure's script needs, and the device that it runs on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from stridewise.backends.data_source import numpy_source, with_data_written_out
from stridewise.backends.embedding import helpers_for
from stridewise.backends.protocol import AdapterLimit
from stridewise.backends.reproducer import HowItFailed, Readout, Reproducer, ScriptParts
from stridewise.backends.tvm import cuda_emulator, statements
from stridewise.backends.tvm.statements import CHECKS, EMULATED_ARCHITECTURE, choosing_device, choosing_target
from stridewise.case import Case
from stridewise.case.printing import block

COMPANION = "emulated_cuda.py"
# A script shows these symptoms by comparing results, so it needs a device but not the emulator's checks.
_WRONG_RESULTS = ("values", "input contents", "shape", "dtype", "accepted")
# TVM's own passes need no device. Without one, though, it never hands its CUDA to a compiler.
_FROM_A_CUDA_COMPILER = ("InvalidCuda", AdapterLimit.symptom)

_ON_EMULATOR = """\
import emulated_cuda  # beside this script: it runs the kernels on the CPU, and checks them
emulated_cuda.install()"""
_ON_GPU_OR_EMULATOR = """\
os.environ.setdefault("TVM_CUDA_NVRTC_EXTRA_OPTS", "--ftz=false --prec-div=true --fmad=false")
if find_spec("emulated_cuda"):  # beside this script, for a machine without a GPU
    import emulated_cuda
    emulated_cuda.install_unless_gpu()"""
_READING_ARCHITECTURE = 'arch = "sm_" + device.compute_version.replace(".", "")'
_REPORTING_KERNEL_FAULTS = """\
except emulated_cuda.KernelFault as fault:
    print(fault.evidence)
    raise SystemExit(f"MISMATCH: {fault}")"""
_REPORTING_BAD_MODULES = """\
except BadModule as bad:
    raise SystemExit(f"MISMATCH: {bad.symptom}: {bad}")"""
_INSTALL_UNLESS_GPU = '''\
def install_unless_gpu():
    """Set TVM up for a real GPU if it can compile for one and finds one, and otherwise emulate it."""
    try:
        # Not tvm.cuda(0).exist: once asked, TVM keeps its own device for good.
        if status := prepare_gpu().cudaGetDeviceCount(ctypes.byref(ctypes.c_int())):
            raise OSError(f"CUDA's runtime finds no device (error {status})")
        with tvm.target.Target({"kind": "cuda", "arch": "sm_80"}):
            tvm.get_global_func("tvm_callback_cuda_compile")('extern "C" __global__ void trial() {}')
    except Exception as error:
        print("CUDA is emulated, because:", error, flush=True)
        install()'''


def companion_source() -> str:
    """Write emulated_cuda.py, which is saved beside a script and emulates CUDA where there is no GPU."""
    imports = "import ctypes\nimport os\nimport shlex\nimport sys\nfrom pathlib import Path\n\nimport tvm"
    helpers = helpers_for(_INSTALL_UNLESS_GPU, "tvm.gpu_setup")
    return "\n\n\n".join([imports, *helpers, _INSTALL_UNLESS_GPU, cuda_emulator.standalone_source()])


@dataclass(frozen=True, kw_only=True)
class TvmReproducer(Reproducer):
    """Holds the Python statements that ran a Case on TVM, from which a failure's script is written.

    The script stops after the stage that failed, and leaves out the checks that passed.
    """

    case: Case
    target: str
    emulated: bool
    definitions: Sequence[str]
    building: Sequence[str]  # statements that make `module`, and compile it into `executable`
    call: statements.ModuleCall
    helper_modules: Sequence[str] = ()  # those beside runtime.py whose functions the statements call
    imports: Mapping[str, str] = field(default_factory=dict)  # those beside IMPORTS

    def parts_for(self, failure: HowItFailed) -> ScriptParts:
        # A check of the module and the emulator can both report a host access to device memory.
        failed_check = None if failure.by_emulator else CHECKS.get(failure.symptom)
        building = []
        for statement in self.building:
            if statement == failed_check:
                building += [block("try:", [statement]), _REPORTING_BAD_MODULES]
                return self._parts([self._target()], building)
            if statement not in CHECKS.values():
                building.append(statement)
        if failure.stage == "build" and failure.symptom not in _FROM_A_CUDA_COMPILER:
            return self._parts([self._target()], building)

        device, call = choosing_device(self.target), list(self.call.statements)
        inputs = with_data_written_out(self.call.inputs(), self.case, numpy_source)
        if self.target == "llvm":
            return self._parts([device, self._target(), *inputs], [*building, *call])
        if not failure.stage and failure.symptom not in _WRONG_RESULTS:
            setup = [_ON_EMULATOR, device, choosing_target("cuda", EMULATED_ARCHITECTURE)]
            call = [block("try:", [block("with emulated_cuda.checked():", call)]), _REPORTING_KERNEL_FAULTS]
        elif self.emulated:  # the script may meet a real GPU of any architecture
            setup = [_ON_GPU_OR_EMULATOR, device, _READING_ARCHITECTURE, choosing_target("cuda", "arch")]
        else:
            setup = [_ON_GPU_OR_EMULATOR, device, self._target()]
        parts = self._parts([*setup, *inputs], [*building, *call])
        return replace(parts, companions={COMPANION: companion_source()})

    def _target(self) -> str:
        return choosing_target(self.target, EMULATED_ARCHITECTURE if self.emulated else None)

    def _parts(self, setup: list[str], call: list[str]) -> ScriptParts:
        return ScriptParts(
            imports={**statements.IMPORTS, **self.imports},
            helper_modules=["tvm.runtime", *self.helper_modules],
            setup=[*self.definitions, "\n".join(setup)],
            call=call,
            results=[Readout.of_numpy(array) for array in self.call.results(self.case)],
            poisons_heap=self.target == "llvm",
        )
