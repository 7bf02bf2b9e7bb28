"""Runs on the CPU what Inductor's code leaves to PyTorch's own CUDA kernels, to cuDNN and to cuBLAS."""

from typing import Any

import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map, tree_map_only

from stridewise.backends.patches import Original, wrapping
from stridewise.backends.torch.inductor_cuda.graphs import CPU, GPU, relabel

_CONVOLUTIONS = (torch.ops.aten.convolution, torch.ops.aten.convolution_backward)


@wrapping("torch._C:_select_conv_backend")
def choosing_cudnn(choose: Original, image: Any, *arguments: Any, **options: Any) -> Any:
    """Makes PyTorch select cuDNN for each convolution of CUDA tensors, although no GPU is present."""
    return torch._C._ConvBackend.Cudnn if image.is_cuda else choose(image, *arguments, **options)


@wrapping("torch._C:_conv_determine_backend_memory_format")
def with_cudnn_formats(choose: Original, image: Any, weight: Any, library: Any) -> Any:
    """Gives a convolution's result on a GPU the memory format that cuDNN would give it.

    That is channels_last if the image or the weight is channels_last, except in float64.
    """
    if not image.is_cuda:
        return choose(image, weight, library)
    formats = set(map(torch._prims_common.suggest_memory_format, (image, weight))) - {torch.contiguous_format}
    return formats.pop() if formats and image.dtype != torch.float64 else torch.contiguous_format


def _convolve_like_cudnn(convolve: Any, arguments: Any, keywords: Any) -> Any:
    """Compute a convolution or its gradients, with the strides that they would have on a GPU.

    It works on contiguous float64, which avoids the CPU's fast kernels, whose defects no GPU has.
    """

    def widened(tensor: Any) -> Any:
        return tensor.to(torch.float64, memory_format=torch.contiguous_format, copy=True)

    def laid_out(fake: Any, result: Any) -> Any:
        if fake is None or result is None:
            return None
        return torch.empty_strided(fake.shape, fake.stride(), dtype=fake.dtype).copy_(result)

    with FakeTensorMode() as mode:
        fakes = tree_map_only(torch.Tensor, mode.from_tensor, arguments)
        relabel(GPU, fakes)
        on_gpu = convolve(*fakes, **keywords)
    return tree_map(laid_out, on_gpu, convolve(*tree_map_only(torch.Tensor, widened, arguments), **keywords))


class OnCpu(TorchDispatchMode):  # type: ignore[misc]
    """A context in which torch calls that name a device use the CPU. Inductor's emulated code runs in it."""

    supports_higher_order_operators = True

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map_only(torch.device, lambda _: CPU, (args, kwargs or {}))
        if getattr(operator, "overloadpacket", None) in _CONVOLUTIONS:
            return _convolve_like_cudnn(operator, args, kwargs)
        return operator(*args, **kwargs)
