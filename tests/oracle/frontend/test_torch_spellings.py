"""Calls and whole blocks, written as users of PyTorch write them, give in a trace what they give eagerly."""

import copy

import pytest

import stridewise
from stridewise import oracle
from stridewise.oracle.interpreter import evaluate

torch = pytest.importorskip("torch")
F = torch.nn.functional

# x and y are (3, 4), i lists rows, j holds two columns for each row, and m is a mask.
CALLS = """
torch.cat(tensors=[x, y], dim=1); torch.cat((x, y), axis=-1); torch.cat([torch.tensor([]), x], dim=-2)
torch.concat([x, y]); torch.stack(tensors=(x, y), dim=-1); torch.cat([x, torch.zeros(3, 1)], 1)
torch.roll(x, shifts=(-1, 2), dims=(0, 1)); torch.roll(input=x, shifts=1); x.roll(shifts=[1], dims=[0])
F.pad(input=x, pad=[1, 0, 0, 1], value=2.5); F.pad(x, (1, 2), "reflect"); F.pad(x, (1, 2), mode="circular")
torch.nn.ReplicationPad2d(1)(x[None]); torch.nn.ZeroPad2d(1)(x); torch.constant_pad_nd(x, (1, 0), 2)
x.repeat(2, 1); x.repeat(repeats=(1, 1, 2)); x.repeat(torch.Size([1, 2])); torch.tile(x, dims=(2,))
torch.repeat_interleave(x, 2, dim=1); x.repeat_interleave(i, dim=0, output_size=3); torch.repeat_interleave(i)
torch.repeat_interleave(input=x, repeats=2); torch.nn.Unflatten(1, (2, 2))(x)
torch.unflatten(x, dim=-1, sizes=(2, -1)); x.movedim(source=(0,), destination=(1,)); torch.moveaxis(x, 0, -1)
x.swapaxes(axis0=0, axis1=1); x[None, :, None].squeeze(0, 2); x.broadcast_to(size=(1, 3, 4))
torch.channel_shuffle(input=x.t()[None], groups=2); torch.nn.ChannelShuffle(2)(x.t()[None])
torch.tril(x); torch.triu(x, diagonal=1); x.triu_(diagonal=1); x.fill_diagonal_(0)
torch.where(condition=m, input=x, other=0.5); x.where(m, y); torch.where(m, 1, 0)
torch.where(m, self=1.0, other=y); torch.masked_select(x, m); x.masked_select(m[0])
torch.gather(input=x, dim=1, index=j, sparse_grad=False); x.index_select(dim=1, index=i); torch.take(x, j)
torch.take_along_dim(x, j[:1], dim=1); x.take_along_dim(j); F.embedding(j % 3, x)
x.scatter_(dim=1, index=j, src=y); x.scatter_(1, j, value=3); torch.scatter(input=x, dim=1, index=j, value=1)
x.scatter_(1, j, y, reduce="add"); x.scatter(1, j, 2, reduce="add"); x.scatter_reduce_(1, j, y, reduce="sum")
torch.scatter_add(x, dim=1, index=j, src=y); x.index_copy_(dim=0, index=i, source=y)
x.index_add_(0, i, y, alpha=2); torch.index_add(x, 0, i, source=y, out=torch.empty(3, 4))
x.index_fill_(dim=0, index=i[:1], value=torch.tensor(2.0)); x.masked_scatter_(mask=m, source=y)
torch.index_put_(x, (i,), y, accumulate=True); y.as_strided_(size=(2,), stride=(3,), storage_offset=1)
torch.add(x, y, out=x); torch.clamp(x, min=0, out=y); torch.neg(x, out=y); torch.where(m, x, y, out=y)
torch.cat(tensors=[x[:1], x[1:]], out=y); torch.stack(list(x), out=y); torch.index_select(x, 0, i, out=y)
torch.cat([x, y], out=torch.empty(0)); torch.arange(4, out=x[0]); torch.eye(3, 4, out=y)
x + torch.ones((3, 4), dtype=x.dtype, device=x.device) + torch.full(size=(4,), fill_value=2)
x + torch.arange(start=1, end=9, step=2) + torch.eye(3, 4) + torch.linspace(0, 3, 4) + torch.as_tensor([2])
torch.zeros_like(x, dtype=torch.int32); torch.full_like(x, fill_value=3); torch.empty_like(x).copy_(y)
x.new_ones(size=(2,)); x.new_empty(3, 4).copy_(y); x.new_tensor([1, 2], device=x.device); torch.as_tensor(x)
torch._foreach_add_([x, y], 1)[1]; torch._foreach_add_([x, y], [1, 2])[1]; torch._foreach_sub_([x], [y])[0]
torch._foreach_mul_([x, y], torch.tensor(2.0))[0]; torch._foreach_add([x, y], [y, x], alpha=2)
torch._foreach_copy_([x], [y], non_blocking=True)[0]; torch._foreach_neg_([x, y])[0]
F.dropout(x, 0.5, training=False).add_(1); torch.nn.Dropout().eval()(x).zero_(); x.conj().add_(1)
torch.dropout(x, 0.5, train=False).add_(1); torch.atleast_2d(x[0], y[0])[1].zero_(); x.resize_(2, 2)
torch.meshgrid(x[0], y[1, :3], indexing="ij"); torch.meshgrid([x[0], y[1, :3], x[2, :2]], indexing="xy")
F.interpolate(x[None], scale_factor=2); F.interpolate(x[None, None], (3, 12), mode="nearest-exact")
x.type(torch.float64); x.to(torch.int64, True); x.byte(); x.float(memory_format=torch.preserve_format)
x + x.is_floating_point() + x.element_size() + x.is_cuda + (x.device.type == "cpu")
x + (x.device == torch.device("cpu")); x.clamp_max_(3); torch.subtract(x, y); m.logical_or(x - 2)
"""


def count(*shape):
    return torch.arange(1.0, torch.Size(shape).numel() + 1).view(shape)


def operands():
    x = count(3, 4)
    return x, x * 10, torch.tensor([2, 0, 1]), torch.tensor([[1, 0], [3, 2], [0, 3]]), x % 3 == 0


def described(results):
    if isinstance(results, list | tuple):
        return [tensor for result in results for tensor in described(result)]
    return [(str(results.dtype).removeprefix("torch."), results.tolist())]


def traced(function, *inputs):
    outputs = evaluate(stridewise.trace(function, *inputs)).outputs
    return described([output.array for output in outputs])


@pytest.mark.parametrize("call", [call for line in CALLS.strip().splitlines() for call in line.split("; ")])
@pytest.mark.filterwarnings("ignore:The reduce argument")
def test_call(call):
    function = eval(f"lambda x, y, i, j, m: ({call}, x, y)")
    assert traced(function, *operands()) == described(function(*operands()))


@pytest.mark.parametrize(
    ("call", "named"),
    [
        ("x[:, i[1]:]", "slice with a traced tensor"),
        ("x.scatter_(1, j, y, reduce='multiply')", "multiply"),
        ("x.scatter_reduce(1, j, y, 'amax')", "scatter_reduce"),
        ("F.interpolate(x[None], scale_factor=1.5)", "whole factors"),
        ("F.interpolate(x[None], scale_factor=2, mode='linear')", "nearest"),
        ("F.embedding(i, x, max_norm=1)", "max_norm"),
    ],
)
def test_valid_call_outside_the_model_is_named(call, named):
    with pytest.raises(oracle.UnsupportedOperation, match=named):
        stridewise.trace(eval(f"lambda x, y, i, j, m: {call}"), *operands())


def test_dropout_in_training_has_no_right_answer():
    with pytest.raises(oracle.UndefinedBehavior, match="eval"):
        stridewise.trace(torch.nn.Dropout(), count(2))


class ShiftedWindows(torch.nn.Module):
    """Pads, shifts and partitions an image, masks what the shift wrapped around, and undoes it all."""

    def partition(self, image):
        batch, height, width, channels = image.shape
        tiles = image.view(batch, height // 2, 2, width // 2, 2, channels)
        return tiles.permute(0, 1, 3, 2, 4, 5).contiguous().view(-1, 4, channels)

    def forward(self, x):
        batch, height, width, channels = x.shape
        x = torch.roll(F.pad(x, (0, 0, 0, width % 2, 0, height % 2)), shifts=(-1, -1), dims=(1, 2))
        regions = x.new_zeros((1, *x.shape[1:3], 1))
        for row, rows in enumerate((slice(0, -1), slice(-1, None))):
            for column, columns in enumerate((slice(0, -1), slice(-1, None))):
                regions[:, rows, columns, :] = 2 * row + column
        labels = self.partition(regions).squeeze(-1)
        mask = labels.unsqueeze(1) - labels.unsqueeze(2)
        mask = mask.masked_fill(mask != 0, -100.0).masked_fill(mask == 0, 0.0)
        windows = self.partition(x) + mask[:, :, :1].repeat(batch, 1, 1)
        tiles = windows.view(batch, x.size(1) // 2, -1, 2, 2, channels).transpose(2, 3).reshape(x.shape)
        return torch.roll(tiles, shifts=(1, 1), dims=(1, 2))[:, :height, :width].contiguous(), mask


class KeyCache(torch.nn.Module):
    """Rotates keys, stores them at their positions, and shares each head between two queries."""

    def __init__(self):
        super().__init__()
        self.register_buffer("cache", torch.zeros(1, 2, 6, 4))
        self.register_buffer("length", torch.tensor(1))

    def forward(self, keys):
        first, second = keys.chunk(2, dim=-1)
        positions = self.length + torch.arange(keys.size(2), device=keys.device)
        self.cache.index_copy_(2, positions, torch.cat((-second, first), dim=-1))
        self.cache[:, :, 5:] = self.cache[:, :, positions[-1:]]
        self.length += keys.size(2)
        visible = torch.ones(6, 6, dtype=torch.bool).tril()[positions]
        return self.cache.repeat_interleave(2, dim=1), torch.where(visible, 0.0, float("-inf")), self.length


class BoxDecoder(torch.nn.Module):
    """Moves each cell's box to its place on the grid, and turns centres and sizes into clipped corners."""

    def forward(self, x):
        batch, _, height, width = x.shape
        rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
        grid = torch.stack((columns, rows), 2).to(x.device).type_as(x)
        y = x.view(batch, 2, 4, height, width).permute(0, 1, 3, 4, 2).contiguous()
        y[..., 0:2] = (y[..., 0:2] * 2 - 0.5 + grid) * 8
        boxes = torch.empty_like(y)
        boxes[..., :2] = y[..., :2] - y[..., 2:] / 2
        boxes[..., 2:] = y[..., :2] + y[..., 2:] / 2
        boxes[..., [0, 2]] = boxes[..., [0, 2]].clamp(0, 300)
        boxes[..., 1::2].clamp_(min=0, max=200)
        return torch.stack(boxes.flatten(1, 3).unbind(-1)[::-1], dim=-1)


class Vocoder(torch.nn.Module):
    """Upsamples, cuts into frames, adds them up again, and carries the overlap to the next call."""

    def __init__(self):
        super().__init__()
        self.up = torch.nn.ConvTranspose1d(2, 1, 4, stride=2, padding=1, bias=False)
        self.up.weight.data = count(2, 1, 4)
        self.dropout = torch.nn.Dropout()
        self.register_buffer("tail", torch.ones(1, 2))

    def forward(self, x):
        signal = self.dropout(self.up(F.pad(x, (1, 1), mode="reflect"))).squeeze(1)
        frames = signal.unfold(-1, 4, 2) * torch.tensor([0.5, 1.0, 1.0, 0.5])
        summed = F.fold(frames.transpose(1, 2), (1, signal.size(-1)), (1, 4), stride=(1, 2))[:, 0, 0]
        summed[:, :2] += self.tail
        self.tail.copy_(summed[:, -2:])
        by_hand = torch.zeros(signal.shape, dtype=x.dtype)
        for number in range(frames.size(1)):
            by_hand[:, 2 * number : 2 * number + 4] += frames[:, number]
        return summed[:, :-2], by_hand, self.tail


@pytest.mark.parametrize(
    ("block", "shape"),
    [
        (ShiftedWindows, (2, 3, 5, 2)),
        (KeyCache, (1, 2, 3, 4)),
        (BoxDecoder, (1, 8, 2, 3)),
        (Vocoder, (1, 2, 4)),
    ],
)
def test_block(block, shape):
    module = block().eval()
    with torch.no_grad():
        assert traced(module, count(*shape)) == described(copy.deepcopy(module)(count(*shape)))
