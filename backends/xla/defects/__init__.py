"""The known defects of torch_xla and XLA."""

from stridewise.backends.entries import read_topics
from stridewise.backends.torch.defects import conditions, detours, limits

DEFECTS = read_topics(__name__, "kernels", "views", shared=(conditions, detours, limits))
