"""TVM backends. Importing this package does not import TVM."""

from stridewise.backends.tvm.layouts import LayoutReport, layout_report

__all__ = ["LayoutReport", "layout_report"]
