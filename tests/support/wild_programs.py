"""Random statements in torch's spelling, drawn with no regard for validity.

The suite's strategies lean on the oracle to stay valid. These do not, so they can show where it is wrong.
"""

import math

DTYPES = ["float32"] * 6 + ["int64", "int32", "float64", "float16", "bfloat16", "uint8", "int8", "bool"]
FORMATS = ["contiguous_format", "channels_last", "channels_last", "channels_last_3d", "preserve_format"]


def random_shape(random):
    rank = random.choice([0, 1, 1, 1, 2, 2, 2, 3, 3, 4, 4, 5])
    return tuple(random.choice([0] + [1, 1, 2, 2, 3, 3, 4] * 4 + [6] * 4 * (rank < 3)) for _ in range(rank))


class Statements:
    """`tensors` maps the names defined so far to something with a shape and a dtype."""

    def __init__(self, random, tensors):
        self.random, self.tensors = random, tensors

    def pick(self, *options):
        return self.random.choice(options)

    def below(self, count):
        """Mostly from -count up to count - 1."""
        slack = self.random.random() < 0.04
        return self.random.randint(-max(count, 1) - slack, max(count, 1) - 1 + slack)

    def dim(self, extra=0):
        return self.below(len(self.shape) + extra)

    def scalar(self):
        return self.pick(2, 2, 1, 0, -1, 3, 0.5, 2.0, -1.5, True, 300)

    def other(self):
        return self.pick(*self.tensors, *list(self.tensors)[-2:])

    def like(self, shape):
        """Another tensor, cut or reshaped so that it often fits."""
        name = self.other()
        had = self.tensors[name].shape
        if self.random.random() < 0.2:
            return name
        if len(had) == len(shape) and had and self.random.random() < 0.7:
            starts = [self.random.randint(0, max(a - b, 0)) for a, b in zip(had, shape, strict=True)]
            cuts = [f"{s}:{s + (b if b <= a else 1)}" for s, a, b in zip(starts, had, shape, strict=True)]
            return f"{name}[{', '.join(cuts)}]"
        start = self.random.randint(0, 3)
        return (
            f"x0.reshape(-1)[{start}:{start + math.prod(shape)}].reshape({tuple(shape)})"
            if self.pick(0, 1)
            else (f"fresh({tuple(shape)}, {self.name}.dtype)")
        )

    def operand(self):
        return self.pick(
            self.scalar(), self.like(self.shape), self.like(self.shape), self.like(self.shape[1:])
        )

    def bounds(self, extent):
        start, stop = (self.pick("", "", self.below(extent + 1)) for _ in range(2))
        return f"{start}:{stop}:{self.pick(*[''] * 12, *[2] * 6, 3, 3, 3, -1)}"

    def index(self, lists=False):
        items = []
        for extent in self.shape[: self.random.randint(0, len(self.shape) + (self.random.random() < 0.03))]:
            listed = [self.below(extent) for _ in range(self.pick(1, 2, 2))]
            items.append(
                self.pick(
                    self.bounds(extent), self.bounds(extent), ":", self.below(extent), *[listed] * 3 * lists
                )
            )
        for extra in ("None", "..."):
            if self.random.random() < 0.15 or (extra == "..." and not items):
                items.insert(self.random.randint(0, len(items)), extra)
        return ", ".join(map(str, items)) + ","

    def new_shape(self):
        rest, shape = math.prod(self.shape), []
        for _ in range(self.random.randint(0, 3)):
            shape.append(self.pick(*(n for n in (1, 2, 3, 4, 6) if rest % n == 0)))
            rest //= shape[-1]
        shape.insert(self.random.randint(0, len(shape)), self.pick(*[rest] * 12, *[-1] * 8, rest + 1))
        return tuple(shape)

    def mask(self):
        shape = self.pick(self.shape, self.shape, self.shape[:1], self.shape[-1:])
        return self.pick(f"fresh({shape}, 'bool')", f"({self.like(shape)} > 2)", self.like(shape))

    def view(self):
        t, shape, pick, dim = self.name, self.shape, self.pick, self.dim
        dims = [
            axis - len(shape) * pick(0, 0, 1) for axis in self.random.sample(range(len(shape)), len(shape))
        ]
        sizes = tuple(pick(0, 1, 2, 2, 3) for _ in range(pick(1, 2)))
        grown = (*(2, 1)[: pick(0, 0, 1, 2)], *(pick(2, 3, 1, 0) if n == 1 else pick(n, -1) for n in shape))
        return pick(
            *[f"{t}[{self.index()}]"] * 5,
            f"{t}.select({dim()}, {self.below(2)})",
            f"{t}.narrow({dim()}, {self.below(2)}, {pick(0, 1, 1, 2)})",
            f"{t}.transpose({dim()}, {dim()})",
            f"{t}.t()",
            *[f"{t}.permute({dims})"] * 2,
            f"{t}.view({self.new_shape()})",
            f"{t}.reshape({self.new_shape()})",
            f"{t}.flatten({pick('', dim(), f'{dim()}, {dim()}')})",
            f"{t}.squeeze({pick('', dim(), (dim(), dim()))})",
            f"{t}.unsqueeze({dim(1)})",
            f"{t}.expand({grown})",
            f"{t}.diagonal({self.below(2)}, {dim()}, {dim()})",
            f"{t}.unfold({dim()}, {pick(0, 1, 2, 2, 3)}, {pick(1, 1, 2, 3)})",
            f"{t}.split({pick(1, 2, 0, [1, 1], [1, 2])}, {dim()})[{pick(0, -1)}]",
            f"{t}.chunk({pick(1, 2, 3, 0)}, {dim()})[{pick(0, -1)}]",
            f"{t}.as_strided({sizes}, {tuple(pick(0, 1, 2, 3) for _ in sizes)}{pick('', '', ', 0', ', 2')})",
            f"{t}.view(torch.{pick('int32', 'int64', 'int16', 'uint8')})",
            f"{t}.contiguous()",
            f"{t}.{pick('contiguous', 'to', 'clone')}(memory_format=torch.{pick(*FORMATS)})",
        )

    def copy(self):
        t, pick, dim = self.name, self.pick, self.dim
        axis = self.random.randrange(len(self.shape)) if self.shape else 0
        rest = self.shape[:axis] + self.shape[axis + 1 :]
        stepped = tuple(-(-n // 2) if d == axis else n for d, n in enumerate(self.shape))
        return pick(
            f"{t}.clone()",
            f"{t}.flip({pick([dim()], [dim(), dim()])})",
            *[f"{t}[{self.index(lists=True)}]"] * 2,
            f"{t}[{self.mask()}]",
            *[f"{t} {pick('+', '-', '*', '>', '==')} {self.operand()}"] * 4,
            f"{self.scalar()} {pick('+', '-', '*')} {t}",
            f"{t} / {pick(2, 0.5, -4)}",
            pick(f"-{t}", f"{t}.relu()", f"{t}.clamp(min={self.scalar()})", f"torch.zeros_like({t})"),
            f"{t}.to(torch.{pick(*DTYPES)})",
            f"{t}.masked_fill({self.mask()}, {self.scalar()})",
            f"{t}.slice_scatter({self.like(stepped)}, {axis}, step=2)",
            f"{t}.select_scatter({self.like(rest)}, {axis}, {self.below(2)})",
            f"{t}.diagonal_scatter({self.like((*self.shape[2:], min(self.shape[:2], default=1)))})",
        )

    def write(self):
        t, pick, dim = self.name, self.pick, self.dim
        positions = [self.below(self.shape[0] if self.shape else 1) for _ in range(2)]
        values = self.like((2, *self.shape[1:]))
        index, shapes = self.index(), (self.shape[1:], self.shape)
        return pick(
            f"{t}[{index}] = {pick(self.scalar(), self.other(), *map(self.like, shapes))}",
            f"{t}[{index}] = {t}[{self.index()}]",
            f"{t}[{index}] {pick('+=', '-=', '*=')} {self.scalar()}",
            f"{t}[{self.index(lists=True)}] = {pick(self.scalar(), self.like(self.shape[-1:]))}",
            f"{t}[{self.mask()}] = {pick(self.scalar(), self.like(()))}",
            f"{t}[{positions}] = {values}",
            *[f"{t}.copy_({self.like(self.shape)})"] * 3,
            f"{t}.fill_({pick(self.scalar(), self.like(()))})",
            f"{t}.zero_()",
            *[f"{t}.{pick('add_', 'sub_', 'mul_')}({self.operand()})"] * 4,
            f"{t}.add_({self.operand()}, alpha={self.scalar()})",
            f"{t}.clamp_({pick('min', 'max')}={self.scalar()})",
            f"{t}.relu_()",
            f"{t}.masked_fill_({self.mask()}, {self.scalar()})",
            f"{t}.index_put_((positions({positions}),), {values}, accumulate={pick(True, False)})",
            pick(
                f"{t}.transpose_({dim()}, {dim()})",
                f"{t}.squeeze_({pick('', dim())})",
                f"{t}.unsqueeze_({dim(1)})",
            ),
        )

    def next(self):
        self.name = self.other()
        self.shape = tuple(self.tensors[self.name].shape)
        kind = self.pick(self.view, self.view, self.view, self.copy, self.write, self.write)
        return kind() if kind == self.write else f"x{len(self.tensors)} = {kind()}"
