"""Times four ways to unfold a (64, 16, 30, 32) image with a 3x3 kernel and "same" padding.

Usage: python -m benchmarks unfold_formulations [--device cpu|cuda|xla|...] [--repeat N] [--threads N]
"""

import argparse
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from stridewise import rewrites

SHAPE = N, C, H, W = 64, 16, 30, 32
KERNEL, PADDING = 3, 1
COLUMNS = N, C * KERNEL**2, H * W


def ordinary(image: Tensor) -> Tensor:
    return F.unfold(image, KERNEL, padding=PADDING)


def image_as_kernel(image: Tensor) -> Tensor:
    # At stride 1, taps and positions are interchangeable: an H x W kernel has 3 x 3 positions.
    swapped = F.unfold(image, (H, W), padding=PADDING)
    return swapped.view(N, C, H * W, KERNEL**2).permute(0, 1, 3, 2).reshape(COLUMNS)


def two_tensor_unfolds(image: Tensor) -> Tensor:
    windows = F.pad(image, (PADDING,) * 4).unfold(2, KERNEL, 1).unfold(3, KERNEL, 1)
    return windows.permute(0, 1, 4, 5, 2, 3).reshape(COLUMNS)


def rewritten(image: Tensor) -> Tensor:
    return rewrites.unfold(image, KERNEL, padding=PADDING)


FORMULATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "F.unfold": ordinary,
    "image as the kernel, permute": image_as_kernel,
    "two Tensor.unfolds, permute": two_tensor_unfolds,
    "rewrites.unfold": rewritten,
}


def synchronizer(device: str) -> Callable[[], None]:
    """A function that returns once the device has computed every live tensor."""
    if device.startswith("xla"):
        import torch_xla
        from torch_xla.core import xla_model

        def run_and_wait() -> None:
            torch_xla.sync()
            xla_model.wait_device_ops()

        return run_and_wait
    if device.startswith("cpu"):
        return lambda: None
    return lambda: torch.accelerator.synchronize(device)


def timed(
    formulation: Callable[[Tensor], Tensor], image: Tensor, wait: Callable[[], None]
) -> tuple[Tensor, float]:
    wait()
    start = time.perf_counter()
    # A lazy device computes only the tensors that are still referred to.
    result = formulation(image)
    wait()
    return result, time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description="Time four formulations of unfold on a torch device.")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repeat", type=int, default=20, help="timings to take the best of")
    parser.add_argument("--threads", type=int, default=1, help="PyTorch's CPU threads")
    options = parser.parse_args()
    repeat = max(options.repeat, 1)
    torch.set_num_threads(options.threads)
    wait = synchronizer(options.device)
    on_host = torch.randn(SHAPE, generator=torch.Generator().manual_seed(0))
    image, expected = on_host.to(options.device), ordinary(on_host)

    # This first round also compiles, on devices that do.
    for name, formulation in FORMULATIONS.items():
        if not torch.equal(timed(formulation, image, wait)[0].cpu(), expected):
            raise SystemExit(f"{name} on {options.device} differs from F.unfold on the CPU")
    best = dict.fromkeys(FORMULATIONS, float("inf"))
    for _ in range(repeat):
        for name, formulation in FORMULATIONS.items():
            best[name] = min(best[name], timed(formulation, image, wait)[1])

    print(f"PyTorch {torch.__version__} on {options.device}; all agree; wall time, best of {repeat}")
    for name, seconds in best.items():
        print(f"{name:30}{seconds * 1e3:9.2f} ms{seconds / best['F.unfold']:7.2f}x")


if __name__ == "__main__":
    main()
