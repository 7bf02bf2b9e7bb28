"""Known defects of torch_xla and XLA."""

from pathlib import Path

from stridewise.backends.entries import read_entries
from stridewise.backends.xla.defects import kernels, neighbours, views

DEFECTS = (
    *read_entries(Path(__file__).with_name("kernels.toml"), kernels),
    *read_entries(Path(__file__).with_name("neighbours.toml"), neighbours),
    *read_entries(Path(__file__).with_name("views.toml"), views),
)
