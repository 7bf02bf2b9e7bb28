"""A tiled, grouped conv_transpose2d in Triton, checked for every choice of its tiles.

    python examples/triton_conv_transpose.py [CASES]

It needs `pip install 'stridewise[triton]'`, but no GPU.
"""

import sys

import triton
import triton.language as tl

import stridewise

TILES = {"tile_pixels": [16, 32, 64], "tile_in": [2, 4, 8], "tile_out": [2, 4, 8]}


@triton.jit
def source_of(position, tap, stride, padding, dilation, size):
    """Find the input position that reaches an output position through this tap, and whether there is one."""
    shifted = position + padding - tap * dilation
    source = shifted // stride
    return source, (shifted >= 0) & (shifted % stride == 0) & (source < size)


# fmt: off
@triton.jit
def conv_transpose_kernel(
    x, weight, bias, out,
    ins, outs, height, width, out_height, out_width, taps_y, taps_x,  # the channels are those of one group
    stride_y, stride_x, padding_y, padding_x, dilation_y, dilation_x,
    TILE_PIXELS: tl.constexpr, TILE_IN: tl.constexpr, TILE_OUT: tl.constexpr,
):
    # fmt: on
    """Each program computes some output channels of some pixels, for one group of one image."""
    groups = tl.num_programs(1) // tl.cdiv(outs, TILE_OUT)
    image, group = tl.program_id(2), tl.program_id(1) % groups
    pixel = tl.program_id(0) * TILE_PIXELS + tl.arange(0, TILE_PIXELS)
    channel = tl.program_id(1) // groups * TILE_OUT + tl.arange(0, TILE_OUT)
    has_pixel, has_channel = pixel < out_height * out_width, channel < outs

    total = tl.zeros((TILE_OUT, TILE_PIXELS), tl.float32)
    for tap in range(taps_y * taps_x):
        row, has_row = source_of(pixel // out_width, tap // taps_x, stride_y, padding_y, dilation_y, height)
        col, has_col = source_of(pixel % out_width, tap % taps_x, stride_x, padding_x, dilation_x, width)
        reached = has_pixel & has_row & has_col
        for first in range(0, ins, TILE_IN):
            inner = first + tl.arange(0, TILE_IN)[:, None]
            plane = (image * groups + group) * ins + inner
            values = tl.load(x + (plane * height + row) * width + col, (inner < ins) & reached, other=0.0)
            pair = (group * ins + inner) * outs + channel
            weights = tl.load(weight + pair * taps_y * taps_x + tap, (inner < ins) & has_channel, other=0.0)
            # An infinite weight times the zero of a pixel that it does not reach would give NaN.
            total += tl.where(reached, tl.sum(weights[:, :, None] * values[:, None, :], 0), 0.0)

    if bias is not None:
        total += tl.load(bias + group * outs + channel, has_channel)[:, None]
    out_plane = (image * groups + group) * outs + channel[:, None]
    tl.store(out + out_plane * out_height * out_width + pixel, total, has_channel[:, None] & has_pixel)


def conv_transpose2d(
    x, weight, bias, *, stride, padding, output_padding, dilation, groups, tile_pixels, tile_in, tile_out
):
    ins, outs, *taps = weight.shape[0] // groups, *weight.shape[1:]
    axes = zip(x.shape[2:], taps, stride, padding, dilation, output_padding, strict=True)
    size = [(n - 1) * s - 2 * p + d * (k - 1) + extra + 1 for n, k, s, p, d, extra in axes]
    out = x.new_empty(len(x), groups * outs, *size)
    tensors = (x.contiguous(), weight.contiguous(), None if bias is None else bias.contiguous(), out)
    sizes = (ins, outs, *x.shape[2:], *size, *taps, *stride, *padding, *dilation)
    grid = (triton.cdiv(size[0] * size[1], tile_pixels), groups * triton.cdiv(outs, tile_out), len(x))
    conv_transpose_kernel[grid](*tensors, *sizes, tile_pixels, tile_in, tile_out)
    return out


def run_check(arrays="torch", **options):
    """Check the kernel in the emulator. On a machine with a GPU, pass arrays="torch:cuda"."""
    # The emulator's time grows with the number of programs and taps, and a few of each reach every edge.
    domain = {"batch": (1, 2), "channels": (1, 10), "size": (1, 6), "kernel_size": (1, 3), "unbatched": False}
    options = domain | options
    return stridewise.check(conv_transpose2d, "conv_transpose2d", arrays, parameters=TILES, **options)


if __name__ == "__main__":
    counts = run_check(max_examples=int(sys.argv[1]) if sys.argv[1:] else 200)
    print(", ".join(f"{count} {outcome.value}" for outcome, count in counts.items()), end="")
    print(" (emulated)" if counts.emulated else "")
