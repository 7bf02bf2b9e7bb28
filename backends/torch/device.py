"""Initialises a torch device in a worker, and reports its missing dtypes and how many workers fit on it."""

from dataclasses import replace

from stridewise.backends import devices
from stridewise.backends.lazy import torch
from stridewise.backends.protocol import BackendUnavailable, Environment


def start_device(device: str) -> Environment:
    """Make sure that torch can use the device, or raise BackendUnavailable."""
    try:
        torch.zeros(1, device=device).cpu()
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise BackendUnavailable(f"torch cannot use the device {device}: {cause}") from None
    if device.startswith("cuda"):
        device = f"{device} ({torch.cuda.get_device_name(device)})"
    return Environment(device, {"torch": str(torch.__version__)})


def claim_device(device: str, worker_index: int) -> Environment:
    """Initialise the device in a new worker, and describe it. `worker_index` picks a GPU for "cuda"."""
    if device.startswith("mps"):
        return replace(start_device(device), missing_dtypes=("float64",))
    if not device.startswith("cuda") or torch.version.cuda is None:  # ROCm also calls its GPUs "cuda"
        return start_device(device)
    gpu, max_workers = choose_gpu(device, worker_index)
    try:
        environment = start_device(device)
    except BackendUnavailable as error:
        raise BackendUnavailable(devices.cannot_use(gpu, error)) from None
    return replace(environment, missing_dtypes=gpu.missing_dtypes, max_workers=max_workers)


def choose_gpu(device: str, worker_index: int) -> tuple[devices.Gpu, int]:
    """Return the GPU that "cuda" or "cuda:N" means in this worker, and how many workers fit in GPU memory."""
    try:
        if device == "cuda":
            return devices.claim_gpu(worker_index)
        gpus = {f"cuda:{gpu.ordinal}": gpu for gpu in devices.visible_gpus()}
    except devices.NoGpu as reason:
        raise BackendUnavailable(f"torch cannot use the device {device}: {reason}") from None
    if device not in gpus:
        raise BackendUnavailable(f"torch cannot use the device {device}: the GPUs are {', '.join(gpus)}")
    return gpus[device], max(gpus[device].free_bytes // devices.WORKER_BYTES, 1)
