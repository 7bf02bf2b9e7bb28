"""Short chains of convolutions, pools and the steps between them, for passes that change layouts."""

import math
from dataclasses import replace
from typing import Any

from stridewise.case import Case, Ref
from stridewise.case.layouts import parse_layout
from stridewise.strategies.draw.builder import ProgramBuilder
from stridewise.strategies.draw.choices import Drawing
from stridewise.strategies.draw.data import Use
from stridewise.strategies.draw.sizes import WindowAxis, window_arguments
from stridewise.strategies.ops import views
from stridewise.strategies.ops.windows import ADAPTIVE_POOLS, draw_output_size

BLOCK = 4
BLOCKED = f"NCHW{BLOCK}c"
_KERNELS = {
    "conv": {"NCHW": ("OIHW",), "NHWC": ("HWIO", "OHWI"), BLOCKED: (f"OIHW{BLOCK}o",)},
    "conv_transpose": {"NCHW": ("IOHW",), "NHWC": ("HWOI", "IOHW")},
}


class Chain(ProgramBuilder):
    """Builds a chain of operations. Each of its own methods applies one to `value`, the latest result."""

    # The inputs are small enough for three convolutions in a row to stay exact in float32.
    use = Use(terms=4096, factors=6)

    def __init__(self, draw: Drawing, layout: str, *, differentiable: bool = False) -> None:
        super().__init__(draw, dtypes=("float32", "float64"), reinterprets=False)
        self.layout, self.differentiable = layout, differentiable
        self.desired = {op: draw.pick(list(layouts)) for op, layouts in _KERNELS.items()}
        self.whole_blocks = self.layout == BLOCKED or (self.desired["conv"] == BLOCKED and draw.chance(80))
        side = draw.pick(((3, 4, 5, 6, 7), (1, 1, 2, 3), (2, 5, 9, 17), (4, 5, 7, 8)))
        extents = {"N": draw.pick((1, 2, 2, 3)), "C": self._channels()}
        if not self.whole_blocks and draw.chance(25):  # with one channel, NCHW and NHWC have the same bytes
            extents["C"] = 1
        extents |= {name: draw.pick(side) for name in "HW"}
        self.value = self._input(self.layout, extents)

    def _channels(self) -> int:
        return self.pick((BLOCK, 2 * BLOCK) if self.whole_blocks else (1, 2, 3, 4, 4, 6, 9))

    def _input(self, layout: str, extents: dict[str, int], drop: int = 0) -> Ref:
        axes = parse_layout(layout)
        factors = {axis.name: axis.factor for axis in axes if axis.factor}
        shape = tuple(axis.factor or extents.get(axis.name, 1) // factors.get(axis.name, 1) for axis in axes)
        name = f"w{len(self.inputs)}" if self.inputs else "x"
        use = replace(self.use, distinct=self.differentiable and not self.inputs)
        return self.input(name, shape[drop:], self.dtype, use, writable=self.differentiable)

    def _extent(self, name: str) -> int:
        axes = zip(parse_layout(self.layout), self.shape(self.value), strict=True)
        return math.prod(size for axis, size in axes if axis.name == name)

    def _apply(self, op: str, **arguments: Any) -> None:
        self.value = self.step(op, self.value, **arguments)

    def _axes(self, *, sliding: bool, pooling: bool = False) -> list[WindowAxis]:
        axes = []
        for name in "HW":
            kernel = self.pick((1, 2, 2, 3, 4) if pooling else (1, 2, 3, 3))
            stride = self.pick((1, 2, kernel) if pooling else (1, 1, 2))
            padding = self.integer(0, kernel // 2)
            dilation = 1 if pooling else self.pick((1, 1, 1, 2))
            axis = WindowAxis(self._extent(name), kernel, stride, dilation, (padding, padding))
            fits = axis.positions > 0 or not sliding
            axes.append(axis if fits else WindowAxis(axis.size, 1, stride, 1, (0, 0)))
        return axes

    def convolve(self) -> None:
        op = self.pick(("conv", "conv", "conv", "conv_transpose"))
        if self.layout not in _KERNELS[op]:
            self.transform("NCHW")
        inputs, outputs = self._extent("C"), self._channels()
        divisors = [n for n in (1, 1, 1, 2, inputs) if inputs % n == 0]
        groups = 1 if self.layout == BLOCKED else self.pick(divisors)
        outputs = max(outputs // groups, 1) * groups
        axes = self._axes(sliding=op == "conv")
        extents = {"I": inputs // groups, "O": outputs}
        if op == "conv_transpose":
            axes = [a if a.span > sum(a.padding) else replace(a, padding=(0, 0)) for a in axes]
            extents = {"I": inputs, "O": outputs // groups}
        kernel_layout = self.pick(_KERNELS[op][self.layout])
        weight = self._input(kernel_layout, {**extents, "H": axes[0].kernel_size, "W": axes[1].kernel_size})
        layouts = {} if self.layout == "NCHW" else {"layout": self.layout, "kernel_layout": kernel_layout}
        bias = self._input("C", {"C": outputs}) if self.chance(30) else None
        window = window_arguments(axes, "stride", "padding", "dilation")
        self._apply(op, weight=weight, bias=bias, groups=groups, **window, **layouts)

    def pool(self, divisors: tuple[int | None, ...] = (None,)) -> None:
        op = self.pick(("max_pool", "avg_pool"))
        window = window_arguments(self._axes(sliding=True, pooling=True), "kernel_size", "stride", "padding")
        counting: dict[str, Any] = {}
        if op == "avg_pool":
            counting = {"count_include_pad": not self.chance(40)}
            counting["divisor_override"] = self.pick(divisors)
        layout = None if self.layout == "NCHW" else self.layout
        self._apply(op, **window, **counting, ceil_mode=self.chance(30), layout=layout)

    def any_pool(self) -> None:
        """Add a max or average pool in NCHW, which may be adaptive or have a `divisor_override`."""
        if not self.chance(25):
            return self.pool(divisors=(None, None, None, 2, 1))
        sizes = draw_output_size(self, self.shape(self.value)[2:])
        self._apply(self.pick(ADAPTIVE_POOLS), output_size=sizes)

    def add_bias(self) -> None:
        # Broadcasting lets a bias leave out its leading axes.
        drop = self.pick((0, self.layout.index("C")))
        self._apply("add", other=self._input(self.layout, {"C": self._extent("C")}, drop))

    def cut(self) -> None:
        axis = self.integer(0, 3)
        extent = self.shape(self.value)[axis]
        bounds = views.draw_slice(self, extent)
        kept = bounds if range(extent)[bounds] else slice(None)
        self.value = views.along(self, self.value, axis, kept)

    def permute(self) -> None:
        if self.layout == BLOCKED:
            return self.transform("NHWC")
        # H and W may also trade places, or nothing may move at all.
        target = self.pick(("NCHW", "NHWC", "NCWH", "NWHC"))
        shift = 4 if self.chance(20) else 0
        self._apply("permute", dims=tuple(self.layout.index(name) - shift for name in target))
        self.layout = target.replace("WH", "HW")

    def transform(self, target: str) -> None:
        self._apply("layout_transform", src=self.layout, dst=target)
        self.layout = target


def plain_chain(draw: Drawing, plans: tuple[str, ...], *, differentiable: bool = False) -> Chain:
    """Start a program with a chain of steps in NCHW, and return its builder.

    One string is drawn from `plans`. Each letter adds a step: c convolves, p pools, b adds a bias, s slices.
    """
    links = Chain(draw, "NCHW", differentiable=differentiable)
    kinds = {"c": links.convolve, "p": links.any_pool, "b": links.add_bias, "s": links.cut}
    for kind in draw.pick(plans):
        kinds[kind]()
    return links


def chain(draw: Drawing) -> Case:
    links = Chain(draw, draw.weighted({"NCHW": 5, "NHWC": 3, BLOCKED: 1}))
    glue = (links.pool, links.pool, links.add_bias, links.add_bias, links.cut, links.permute)
    # In a plan, c stands for a convolution and g for any other step.
    for kind in draw.pick(("c", "cg", "cg", "gc", "gcg", "cgg", "cgc", "ccg", "g")):
        draw.pick([links.convolve] if kind == "c" else glue)()
    used = {step.op for step in links.steps}
    desired = tuple(
        (op, layout, draw.pick(_KERNELS[op][layout])) for op, layout in links.desired.items() if op in used
    )
    case = links.case(links.value)
    return case.with_options(desired_layouts=desired) if desired and draw.chance(85) else case
