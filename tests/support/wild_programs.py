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
            f"{t}.unflatten({dim()}, {pick((1, -1), (2, -1), (-1, 2), (2, 2), (2, 3), (-1,), (0, 2))})",
            f"{t}.movedim({pick(f'{dim()}, {dim()}', f'{dims[:2]}, {dims[::-1][:2]}', f'{dims}, [0]')})",
            f"({t}.unbind({dim()}) or [{t}])[{pick(0, -1)}]",
            pick(f"{t}.detach()", f"{t}.ravel()", f"(+{t})[...]", f"{t}.type_as({self.other()})[...]"),
            f"F.dropout({t}, {pick('0.5, False', '0.5, False', '0, True', '2, False')})",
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
            *[f"{t} {pick('+', '-', '*')} {self.operand()}"] * 3,
            f"{t} {pick('>', '>=', '<', '<=', '==', '!=')} {self.operand()}",
            f"{t} {pick('%', '//')} {self.operand()}",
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
            pick(f"{t}.relu_()", f"{t}.div_({pick(2, 0.5)})"),
            f"{t}.masked_fill_({self.mask()}, {self.scalar()})",
            f"{t}.index_put_((positions({positions}),), {values}, accumulate={pick(True, False)})",
            pick(
                f"{t}.transpose_({dim()}, {dim()})",
                f"{t}.squeeze_({pick('', dim())})",
                f"{t}.unsqueeze_({dim(1)})",
                f"{t}.t_()",
                f"{t}.as_strided_({pick((2,), (3,), (0,))}, ({pick(0, 1, 2)},){pick('', ', 0', ', 1')})",
                f"{t}.resize_({pick(self.new_shape(), self.shape[1:], (2,), (1, 3))})",
            ),
        )

    def axis(self):
        """A dim, and the axis that it stands for if it is valid."""
        dim = self.dim()
        return dim, dim % max(len(self.shape), 1)

    def resized(self, axis, extent):
        return tuple(extent if d == axis else n for d, n in enumerate(self.shape))

    def positions(self, axis, shape):
        """An index tensor, mostly of positions that the axis has."""
        size = self.shape[axis] if self.shape else 1
        wild = self.random.random() < 0.06
        listed = [
            self.below(size) if wild else self.random.randrange(size or 1) for _ in range(math.prod(shape))
        ]
        return f"positions({listed}).view({shape}){self.pick(*[''] * 12, '.int()', '.flip(-1)')}"

    def joined(self):
        """A function that takes a list of tensors, and its arguments."""
        dim, axis = self.axis()
        parts = [self.like(self.resized(axis, self.pick(0, 1, 2))), self.name, "fresh((0,), 'float32')"]
        tensors = [self.name, *self.random.choices(parts, (6, 3, 1), k=self.pick(0, 1, 1, 2))]
        stacked = self.pick(self.name, self.like(self.shape))
        return self.pick(
            f"torch.cat([{', '.join(tensors[:: self.pick(1, -1)])}], {dim}",
            f"torch.stack([{self.name}, {stacked}], {self.dim(1)}",
        )

    def padded(self):
        mode = self.pick("constant", "reflect", "replicate", "circular")
        fitting = self.random.randint(0, 3) if mode == "constant" else len(self.shape) - self.pick(1, 2, 2)
        amounts = [self.pick(0, 0, 0, 1, 1, 1, 1, 2, -1) for _ in range(2 * max(fitting, self.pick(0, 1)))]
        value = self.scalar() if self.random.random() < (0.5 if mode == "constant" else 0.03) else None
        return f"F.pad({self.name}, {amounts}, '{mode}', {value})"

    def rearrangement(self):
        t, pick, dim = self.name, self.pick, self.dim
        counted, axis = self.axis()
        counts = [pick(0, 1, 1, 2) for _ in range(pick(1, *self.shape[axis : axis + 1] * 3))]
        repeats = [pick(1, 1, 1, 2, 2, 0) for _ in range(len(self.shape) + pick(0, 0, 0, 1, -1))]
        return pick(
            *[self.joined() + ")"] * 4,
            *[self.padded()] * 5,
            f"{t}.roll({self.below(5)}{pick('', *[f', {dim()}'] * 2)})",
            f"{t}.roll({(self.below(3), 1)}, {pick((dim(), dim()), (dim(), dim()), dim())})",
            f"{t}.{pick('repeat', 'repeat', 'tile')}({repeats})",
            f"{t}.repeat_interleave({pick(0, 1, 2, 2, -1)}, {pick(None, dim(), dim())})",
            f"{t}.repeat_interleave(positions({counts}), {counted})",
            f"torch.channel_shuffle({t}, {pick(1, 2, 2, 3, 0)})",
            f"{t}.{pick('tril', 'triu')}({self.below(3)})",
            f"{t}.where({self.mask()}, {self.operand()})",
            f"torch.where({self.mask()}, {self.scalar()}, {pick(t, self.scalar())})",
        )

    def shorthand(self):
        """A call that the model spells with other operations."""
        t, pick, dim = self.name, self.pick, self.dim
        along, axis = self.axis()
        positions = self.positions(axis, self.resized(axis, 2)).replace(".int()", "")
        return pick(
            f"{t}.tensor_split({pick(1, 2, 3, 0, [1], [2, 1], [-1, 5])}, {dim()})[{pick(0, -1)}]",
            f"{t}.rot90({self.below(4)}, ({dim()}, {dim()}))",
            f"{t}.{pick('fliplr', 'flipud', 'logical_not', 'conj')}()",
            f"{t}.take_along_dim({positions}, {along})",
            f"{t}.masked_select({self.mask()})",
            f"torch.atleast_{pick(1, 2, 3)}d({t})",
            f"torch.{pick('hstack', 'vstack', 'dstack', 'column_stack')}([{t}, {self.like(self.shape)}])",
            f"torch.broadcast_tensors({t}, {self.like(self.shape[1:])})[{pick(0, 1)}]",
        )

    def creation(self):
        t, pick, shape = self.name, self.pick, random_shape(self.random)
        dtype = pick("", f", dtype=torch.{pick(*DTYPES)}")
        bounds = f"{pick(0, 1, -2, 0.5)}, {pick(0, 3, 6, -3, 2.5)}, {pick(1, 1, 2, -1, 0, 0.5)}"
        return pick(
            f"{t}.new_full({shape}, {self.scalar()}{dtype})",
            f"{t}.{pick('new_zeros', 'new_ones')}({shape}{dtype})",
            f"made.{pick('zeros', 'ones')}({shape}{dtype})",
            f"made.full({shape}, {self.scalar()}{dtype})",
            f"made.arange({pick(bounds, bounds, 6)}{dtype})",
            f"made.eye({pick(0, 1, 3)}, {pick(2, 3, -1)}{dtype})",
            f"torch.full_like({t}, {self.scalar()}{dtype})",
            f"torch.{pick('ones_like', 'zeros_like')}({t}, memory_format=torch.{pick(*FORMATS)})",
        )

    def along_axis(self, suffix):
        """A call that chooses elements by positions or a mask. `suffix` is "_" for those that write."""
        t, pick = self.name, self.pick
        dim, axis = self.axis()
        count = pick(1, 1, 2, 2, 3, 0)
        slices = self.resized(axis, count)
        corner = tuple(n - (n > 1) * pick(0, 0, 1) for n in slices)
        each, listed = self.positions(axis, corner), self.positions(axis, pick(*[(count,)] * 9, ()))
        source = pick(self.like(slices), f"fresh({slices}, {t}.dtype)")
        reads = [f"{t}.gather({dim}, {each})", f"{t}.index_select({dim}, {listed})"] * 2
        return pick(
            *([] if suffix else reads),
            f"{t}.scatter{suffix}({dim}, {each}, {pick(source, source, self.scalar())})",
            f"{t}.scatter_add{suffix}({dim}, {each}, {source})",
            f"{t}.index_copy{suffix}({dim}, {listed}, {source})",
            f"{t}.index_add{suffix}({dim}, {listed}, {source}{pick('', '', f', alpha={self.scalar()}')})",
            f"{t}.index_fill{suffix}({dim}, {listed}, {pick(self.scalar(), self.scalar(), self.like(()))})",
            f"{t}.masked_scatter{suffix}({self.mask()}, {pick(source, self.like(self.shape))})",
        )

    def indexed_copy(self):
        return self.along_axis("")

    def indexed_write(self):
        triangle = f"{self.name}.{self.pick('tril_', 'triu_')}({self.below(3)})"
        return self.pick(triangle, *[self.along_axis("_")] * 4)

    def write_by_out(self):
        t, pick, same = self.name, self.pick, self.like(self.shape)
        dim, axis = self.axis()
        extent = self.shape[axis] if self.shape else 1
        parts = (self.like(self.resized(axis, n)) for n in (extent // 2, extent - extent // 2))
        slices = [self.like(self.shape[:axis] + self.shape[axis + 1 :]) for _ in range(extent or 1)]
        return pick(
            *[f"torch.{pick('add', 'sub', 'mul')}({same}, {self.operand()}, out={t})"] * 2,
            f"torch.clamp({same}, min={self.scalar()}, out={t})",
            f"torch.cat([{', '.join(parts)}], {dim}, out={t})",
            f"torch.stack([{', '.join(slices)}], {dim}, out={t})",
            f"torch.gather({same}, {dim}, {self.positions(axis, self.shape)}, out={t})",
            f"torch.index_select({same}, {dim}, {self.positions(axis, (extent,))}, out={t})",
            f"torch.{pick('tril', 'triu')}({same}, {self.below(2)}, out={t})",
        )

    def write_to_a_list(self):
        names = [self.name, self.other()][: self.pick(1, 2, 2)]
        sources = [self.like(tuple(self.tensors[name].shape)) for name in names][: self.pick(*[2] * 9, 1)]
        written, read = f"[{', '.join(names)}]", f"[{', '.join(sources)}]"
        return self.pick(
            f"torch._foreach_add_({written}, {self.pick(read, self.scalar(), f'{read}, alpha=2')})",
            f"torch._foreach_mul_({written}, {self.pick(read, self.scalar())})",
            f"torch._foreach_copy_({written}, {read})",
            f"torch._foreach_zero_({written})",
        )

    def function(self):
        """An array function. tests/oracle/arrays goes through their arguments; here they meet any strides."""
        image = f"{self.name}.double().flatten().repeat(48)[:48].view(1, 4, 4, 3).transpose(2, 3)"
        size, stride = self.pick(1, 2, 3), self.pick(1, 2)
        weight = f"fresh((4, 4, {size}, 2), 'float64')"
        call = self.pick(
            f"F.unfold({image}, {size}, stride={stride})",
            f"F.fold({image}.flatten(2), (4, 5), 2)",
            f"F.{self.pick('conv2d', 'conv_transpose2d')}({image}, {weight}, stride={stride})",
            f"F.{self.pick('max_pool2d', 'avg_pool2d')}({image}, {self.pick(1, 2)}, {stride})",
            f"F.avg_pool2d({image}, [3], [{stride}], 0, True, divisor_override={self.pick(2, -4, 0)})",
            f"F.adaptive_{self.pick('max', 'avg')}_pool2d({image}, {self.pick(size + 1, (None, 2))})",
            f"F.pixel_shuffle({image}, {size})",
            f"F.pixel_unshuffle({image}[:, :, 1:], {size})",
            f"in_blocks_of_two({image})",
        )
        return f"{call}.clone(memory_format=torch.contiguous_format)"  # their own strides are not promised

    def neighbour(self):
        t, pick, dim = self.name, self.pick, self.dim
        keep = pick("", "", "keepdim=True")
        one, several = pick("", f"{dim()}, {keep}", f"None, {keep}"), pick(dim(), (dim(), dim()), ())
        inner = self.shape[-1:]
        other = self.like(
            pick(inner, (*inner, 2), (*inner, 0), (*self.shape[:-2], *inner, 3), (1, *inner, 1))
        )
        return pick(
            f"{t}.sum({pick(one, f'{several}, {keep}', f'dtype=torch.{pick(*DTYPES)}')})",
            f"{t}.amax({pick('', f'{several}, {keep}')})",
            f"torch.argmax({t}, {one})",
            f"({t} @ {other}).clone(memory_format=torch.contiguous_format)",
            f"custom.custom_copy({t})",
        )

    def custom_write(self):
        return f"custom.custom_shift_({self.name}, {self.like(self.shape)})"

    def next(self):
        self.name = self.other()
        self.shape = tuple(self.tensors[self.name].shape)
        results = {self.view: 36, self.copy: 10, self.rearrangement: 10, self.indexed_copy: 6}
        results |= {self.shorthand: 3, self.creation: 2, self.function: 1, self.neighbour: 6}
        writes = {self.write: 20, self.indexed_write: 8, self.write_by_out: 5, self.write_to_a_list: 2}
        writes[self.custom_write] = 1
        (kind,) = self.random.choices([*results, *writes], [*results.values(), *writes.values()])
        return kind() if kind in writes else f"x{len(self.tensors)} = {kind()}"
