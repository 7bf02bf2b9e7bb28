"""Small modules as people write them. model_verdicts.py measures which of them are compiled wrongly."""

import torch
import torch.nn.functional as F
from torch import nn

MODULES = {}  # by name: the backend, and a `build` for check_model


class Block(nn.Module):
    """The layers and the state that the modules below choose from."""

    def __init__(self):
        super().__init__()
        self.a, self.b, self.norm = nn.Linear(16, 16), nn.Linear(16, 16), nn.LayerNorm(16)
        self.cls, self.token = nn.Parameter(torch.randn(1, 16)), nn.Parameter(torch.randn(16))
        self.register_buffer("memory", torch.zeros(40, 16))
        self.register_buffer("total", torch.zeros(16))
        self.register_buffer("masked", torch.tensor([1, 4]))
        self.register_buffer("rows", torch.arange(8))


def rows():
    return (torch.randn(8, 16),)


def module(backend="torch-inductor", inputs=rows, training=False):
    """Registers a function as the `forward` of a Block."""

    def register(forward):
        kind = type(forward.__name__, (Block,), {"forward": forward, "__module__": __name__})
        MODULES[forward.__name__] = backend, lambda: (kind().train(training), inputs())
        return forward

    return register


def layers(name, backend, make, *shape, training=False):
    MODULES[name] = backend, lambda: (make().train(training), (torch.randn(shape),))


@module()
def mask_tokens(self, x):
    h = F.gelu(self.a(x))
    tokens = torch.cat([h, self.cls])
    tokens[self.masked] = self.token
    return self.b(tokens)[:8] - h


@module()
def activate_windows(self, x):
    h = self.a(x)
    F.silu(h.unfold(1, 2, 4), inplace=True)
    return self.b(h)


@module()
def update_slots(self, x):
    slots = torch.arange(8) % 3
    self.memory[slots] = torch.tanh(self.memory[slots])
    return self.a(x)


def matrix_and_gains():
    return torch.tensor([[1.0, 2.0], [3.0, 4.0]]), torch.tensor([2.0, 3.0], requires_grad=True)


@module(inputs=matrix_and_gains)
def scale_diagonal(self, x, gains):
    x.diagonal().mul_(gains)
    return x.sum()


@module()
def ring_buffer(self, x):
    self.memory[1:] = self.memory[:-1].clone()
    return self.b(self.memory) + x[0]


@module()
def ring_buffer_with_new_row(self, x):
    self.memory[1:] = self.memory[:-1].clone()
    self.memory[0] = self.a(x).mean(0)
    return self.b(self.memory)


@module(inputs=lambda: (torch.randn(40, 16),))
def delay_input(self, x):
    x[1:] = x[:-1].clone()
    return self.b(x)


@module()
def snapshot_and_reset(self, x):
    snapshot = self.memory.clone()
    snapshot[:8] = self.a(x)
    self.memory.zero_()
    return snapshot


@module(inputs=lambda: (torch.randn(8, 16), torch.randn(8, 16)))
def swap_inputs(self, x, y):
    kept = x.clone()
    x.copy_(self.a(y))
    y.copy_(kept)
    return self.b(x)


@module(inputs=lambda: (torch.randn(40, 16),))
def symmetrise_input(self, x):
    x.mul_(2)
    x.add_(x.flip(0))
    return self.a(x)


@module(inputs=lambda: (torch.randn(40, 16),))
def reverse_in_place(self, x):
    view = x.t()
    view.copy_(view.flip(1))
    return self.a(x)


@module(inputs=lambda: (torch.randn(2, 3, 4, 5),), training=True)
def pool_with_ceil_mode(self, x):
    return F.avg_pool2d(x * self.token[:5], (1, 4), ceil_mode=True)


@module(inputs=lambda: (torch.randn(4, 6, 3).transpose(0, 1),))
def loudest_cell(self, x):
    return x.mean(-1).argmax()


@module(inputs=lambda: (torch.randn(8, dtype=torch.complex64).conj().imag,))
def negated_input(self, x):
    return x[1:] + 1


@torch.library.custom_op("ordinary_modules::delay", mutates_args=["line"])
def delay(line: torch.Tensor, before: torch.Tensor) -> None:
    for position in range(1, len(line)):
        line[position] = before[position - 1]


@module()
def delay_by_operator(self, x):
    delay(x, x.clone())
    return self.a(x)


@module()
def attention_bias(self, x):
    bias = x.new_full((6, 16), -50)
    bias[torch.arange(6)[None], torch.arange(16)[:, None]] = 1
    return (x[:6] + bias).softmax(1)


@module()
def count_steps_of_a_loop(self, x):
    def goes_on(step):
        x.add_(1)
        return step < 3

    x.add_(1)
    return torch.while_loop(goes_on, lambda step: (step + 1,), (torch.tensor(0),))


@module()
def add_batch_axis(self, x):
    x.to(torch.float32).unsqueeze_(0)
    return x * 2


@module(inputs=lambda: (torch.randint(-12, 12, (4, 6)),))
def repack_integers(self, x):
    halves = x.view(torch.int32) * 2
    halves.sub_(-4)
    x[:, 2:5] = 2
    return halves.view(torch.int64)


@module()
def count_repeated_slots(self, x):
    counts, slots = self.a(x), torch.arange(8) % 3
    counts[slots] = counts[slots] + 10
    return self.b(counts)


@module("onnxruntime")
def exported_cache(self, x):
    self.memory[:8] += self.a(x)
    return self.b(self.memory)


class CroppedFeatures(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.head = nn.Conv2d(1, 24, 3), nn.BatchNorm2d(24), nn.Linear(24, 4)

    def forward(self, x):
        features = self.norm(self.conv(x))
        return self.head(F.pad(features.view(3, -1), (0, -192)))


layers("cropped_features", "torch-inductor", CroppedFeatures, 3, 1, 5, 5)


@module()
def shift_hidden(self, x):
    h = self.norm(self.a(x))
    h[1:] = h[:-1].clone()
    return self.b(h)


@module()
def split_and_join(self, x):
    return self.b(torch.cat(self.a(x).split([4, 12], 1), 1))


@module()
def ring_buffer_with_graph_break(self, x):
    older = self.memory[:-1].clone()
    torch._dynamo.graph_break()
    self.memory[1:] = older
    return self.b(self.memory) + x[0]


@module()
def rolled_memory(self, x):
    self.memory = torch.cat([self.a(x), self.memory[:-8]])
    return self.b(self.memory)


@module()
def running_total(self, x):
    self.total.add_(x[0])
    return self.b(self.total)


@module()
def write_cache_rows(self, x):
    self.memory.index_copy_(0, self.rows, self.a(x))
    return (self.b(x) @ self.memory.t()).softmax(-1)


@module()
def route_to_experts(self, x):
    weights, chosen = self.a(x).softmax(-1).topk(2)
    return (self.b.weight[chosen] * weights[..., None]).sum(1)


@module()
def branch_on_data(self, x):
    return self.a(x) if x.sum() > 0 else self.b(x)


@module(training=True)
def gated_residual(self, x):
    return self.norm(x + self.b(F.silu(self.a(x)) * x))


@module()
def rotate_halves(self, x):
    first, second = self.a(x).chunk(2, -1)
    return torch.cat([-second, first], -1) * self.token.cos()


def upsampler():
    return nn.Sequential(nn.ConvTranspose2d(4, 8, 4, 2, 1, groups=2), nn.GroupNorm(2, 8), nn.PixelShuffle(2))


def convolutions():
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2))


def patches():
    return nn.Sequential(nn.Unfold(3, padding=1), nn.Conv1d(27, 27, 1), nn.Fold((6, 6), 3, padding=1))


def encoder():
    return nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, batch_first=True)


layers("upsampler", "torch-inductor", upsampler, 2, 4, 5, 5)
layers("convolutions_in_training", "torch-inductor", convolutions, 4, 3, 8, 8, training=True)
layers("patches", "torch-inductor", patches, 2, 3, 6, 6)
layers("encoder", "torch-inductor", encoder, 2, 5, 16)


@module("onnxruntime")
def exported_running_total(self, x):
    self.total.add_(x[0])
    return self.b(self.total)


@module("onnxruntime")
def exported_index_add(self, x):
    return self.a(x).index_add(0, self.rows, self.b(x))


@module("onnxruntime")
def exported_windows(self, x):
    h = self.a(x)
    h.unfold(1, 2, 4).mul_(2)
    return self.b(h)


@module("onnxruntime")
def exported_strided_rows(self, x):
    return self.a(x).t().as_strided((4, 4), (4, 1)) + 1


@module("onnxruntime")
def exported_masked_diagonal(self, x):
    scores = self.a(x) @ self.b(x).t()
    return scores.masked_fill(self.rows[None] > self.rows[:, None], -torch.inf).diagonal()


@module("onnxruntime", inputs=lambda: (torch.randn(1, 4, 3, 3), torch.randn(4, 2, 3, 3)))
def exported_output_padding(self, x, weight):
    return F.conv_transpose2d(x, weight, stride=2, output_padding=(1,), groups=2)


@module("onnxruntime")
def exported_moving_average(self, x):
    self.total.lerp_(self.a(x).mean(0), 0.1)
    return self.b(x)


@module("onnxruntime")
def exported_shift(self, x):
    h = self.norm(self.a(x))
    h[1:] = h[:-1].clone()
    return self.b(h)


@module("onnxruntime")
def exported_mask_tokens(self, x):
    tokens = torch.cat([F.gelu(self.a(x)), self.cls])
    tokens[self.masked] = self.token
    return self.b(tokens)


@module("onnxruntime")
def exported_gates(self, x):
    return torch.sigmoid(8 * self.a(x)) * torch.tanh(self.b(x)), F.gelu(4 * x)


layers("exported_upsampler", "onnxruntime", upsampler, 2, 4, 5, 5)
layers("exported_convolutions", "onnxruntime", convolutions, 4, 3, 8, 8)
layers("exported_patches", "onnxruntime", patches, 2, 3, 6, 6)
layers("exported_encoder", "onnxruntime", encoder, 2, 5, 16)
layers("exported_wide_linear", "onnxruntime", lambda: nn.Linear(8192, 4), 2, 8192)
