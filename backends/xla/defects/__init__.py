"""The known defects of torch_xla and XLA."""

from stridewise.backends.entries import read_topics
from stridewise.backends.torch.defects import conditions, detours, limits
from stridewise.backends.xla.defects import kernels, views

DEFECTS = read_topics(kernels, views, shared=(conditions, detours, limits))
