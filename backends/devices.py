"""Finds this machine's NVIDIA GPUs, and gives each worker one of them.

CUDA reads CUDA_VISIBLE_DEVICES once, when a process first uses it. The driver is therefore asked in a
process of its own, which runs this file as a script: it may import only the standard library.
"""

import ctypes
import json
import os
import subprocess
import sys
from dataclasses import asdict, dataclass

# An allowance for one worker's CUDA context and tensors.
WORKER_BYTES = 1 << 30
_DRIVER = "libcuda.so.1"
_SURVEY_SECONDS = 30
# Values of CUresult and CUdevice_attribute, from cuda.h.
_NO_DEVICE = 100
_PCI_BUS, _PCI_DEVICE, _PCI_DOMAIN, _MAJOR, _MINOR = 33, 34, 50, 75, 76


class NoGpu(Exception):
    """No GPU can be used. The message says why."""


@dataclass(frozen=True)
class Gpu:
    ordinal: int  # its number among the visible GPUs
    name: str
    architecture: int  # 75 for compute capability 7.5
    free_bytes: int
    driver_version: int  # the newest CUDA that the driver supports: 12040 for 12.4

    @property
    def missing_dtypes(self) -> tuple[str, ...]:
        return ("bfloat16",) if self.architecture < 80 else ()


def claim_gpu(worker_index: int) -> tuple[Gpu, int]:
    """Choose a GPU to be this process's device 0. Return it, and how many workers fit on all the GPUs.

    Workers take the visible GPUs in turn, passing over full ones. Call this function before the process
    first uses CUDA. Raises NoGpu.
    """
    gpus = visible_gpus()
    usable = [gpu for gpu in gpus if gpu.free_bytes >= WORKER_BYTES]
    if not usable:
        usable = [max(gpus, key=lambda gpu: gpu.free_bytes)]
    chosen = usable[worker_index % len(usable)]
    if len(gpus) > 1:
        # The user's list may hold UUIDs, and may be in any order.
        listed = os.environ.get("CUDA_VISIBLE_DEVICES")
        entry = listed.split(",")[chosen.ordinal] if listed else str(chosen.ordinal)
        os.environ["CUDA_VISIBLE_DEVICES"] = entry
    # The limit is the index of the first worker whose turn falls on a GPU that is full by then.
    limit = min(gpu.free_bytes // WORKER_BYTES * len(usable) + turn for turn, gpu in enumerate(usable))
    return chosen, max(limit, 1)


def cannot_use(gpu: Gpu, error: Exception) -> str:
    """Write the error message for a GPU on which a worker's first allocation failed."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return (
        f"cannot start a worker on GPU {gpu.ordinal} ({gpu.name}): {lines[0]}. If it is out of memory or "
        "busy, free it, use fewer workers (-n), or choose another GPU with CUDA_VISIBLE_DEVICES"
    )


def visible_gpus() -> list[Gpu]:
    """List the GPUs that CUDA would show this process, without initialising CUDA in it. Raises NoGpu."""
    try:
        ctypes.CDLL(_DRIVER)
    except OSError:
        raise NoGpu(f"no NVIDIA driver ({_DRIVER} was not found)") from None
    command = [sys.executable, "-I", "-S", __file__]
    try:
        survey = subprocess.run(command, capture_output=True, text=True, timeout=_SURVEY_SECONDS)
    except subprocess.TimeoutExpired:
        raise NoGpu(f"the NVIDIA driver did not answer within {_SURVEY_SECONDS} s") from None
    if survey.returncode:
        raise NoGpu(survey.stderr.strip() or f"asking the NVIDIA driver ended with {survey.returncode}")
    return [Gpu(**fields) for fields in json.loads(survey.stdout)]


def _survey() -> list[Gpu]:
    driver = ctypes.CDLL(_DRIVER)
    status = driver.cuInit(0)
    count = 0
    if status != _NO_DEVICE:
        _require_success(driver, status)
        count = _ask_integer(driver, "cuDeviceGetCount")
    if count == 0:
        listed = os.environ.get("CUDA_VISIBLE_DEVICES")
        among = "" if listed is None else f" in CUDA_VISIBLE_DEVICES={listed!r}"
        raise NoGpu(f"no device (the NVIDIA driver finds no GPU{among})")
    return [_describe(driver, ordinal) for ordinal in range(count)]


def _describe(driver: ctypes.CDLL, ordinal: int) -> Gpu:
    device = _ask_integer(driver, "cuDeviceGet", ordinal)
    major, minor, domain, bus, slot = (
        _ask_integer(driver, "cuDeviceGetAttribute", attribute, device)
        for attribute in (_MAJOR, _MINOR, _PCI_DOMAIN, _PCI_BUS, _PCI_DEVICE)
    )
    name, total = ctypes.create_string_buffer(256), ctypes.c_size_t()
    _require_success(driver, driver.cuDeviceGetName(name, len(name), device))
    _require_success(driver, driver.cuDeviceTotalMem_v2(ctypes.byref(total), device))
    return Gpu(
        ordinal,
        name.value.decode(errors="replace"),
        10 * major + minor,
        _free_bytes(f"{domain:08x}:{bus:02x}:{slot:02x}.0", total.value),
        _ask_integer(driver, "cuDriverGetVersion"),
    )


def _free_bytes(pci_address: str, total_bytes: int) -> int:
    """Return a GPU's free memory, or all its memory if the driver's management library cannot tell.

    CUDA itself would need a context on the GPU to answer, and a context takes memory.
    """
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return total_bytes
    handle, memory = ctypes.c_void_p(), (ctypes.c_ulonglong * 3)()
    failed = (
        nvml.nvmlInit_v2()
        or nvml.nvmlDeviceGetHandleByPciBusId_v2(pci_address.encode(), ctypes.byref(handle))
        or nvml.nvmlDeviceGetMemoryInfo(handle, memory)
    )
    _total, free, _used = memory
    # For one slice of a partitioned GPU, the library answers for the whole card.
    return total_bytes if failed else min(int(free), total_bytes)


def _ask_integer(driver: ctypes.CDLL, function: str, *arguments: int) -> int:
    answer = ctypes.c_int()
    _require_success(driver, driver[function](ctypes.byref(answer), *arguments))
    return answer.value


def _require_success(driver: ctypes.CDLL, status: int) -> None:
    if status:
        name = ctypes.c_char_p()
        driver.cuGetErrorName(status, ctypes.byref(name))
        raise NoGpu(f"the NVIDIA driver does not work ({name.value.decode() if name.value else status})")


if __name__ == "__main__":
    try:
        print(json.dumps([asdict(gpu) for gpu in _survey()]))
    except NoGpu as reason:
        sys.exit(str(reason))
