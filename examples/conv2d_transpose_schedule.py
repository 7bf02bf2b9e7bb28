"""A tiled, grouped conv2d_transpose for CUDA in TVM's TIR, checked for every choice of its tiles.

    python examples/conv2d_transpose_schedule.py [CONFIGURATIONS]

It needs `pip install 'stridewise[tvm]'` and g++, but no GPU.
"""

import math
import sys

from tvm.script import tirx as T

import stridewise

TILES = {"tile_y": [1, 2, 4], "tile_x": [2, 4, 8, 32], "tile_in": [1, 2, 4, 8], "tile_out": [1, 2, 4]}
THREADS = 64  # of a block that adds the bias


def conv2d_transpose(
    input,
    weight,
    bias,
    *,
    stride,
    padding,
    output_padding,
    dilation,
    groups,
    tile_y,
    tile_x,
    tile_in,
    tile_out,
):
    """Return the TIR kernel for these shapes, attributes and tile sizes.

    A block computes tile_y by tile_x pixels of tile_out channels, from tile_in input channels at a time.
    """
    batch, channels, height, width = input
    _, outputs, taps_y, taps_x = weight  # `inputs` and `outputs` count the channels of one group
    inputs = channels // groups
    (stride_y, stride_x), (pad_y, pad_x), (dilation_y, dilation_x) = stride, padding, dilation
    reach_y, reach_x = dilation_y * (taps_y - 1), dilation_x * (taps_x - 1)
    out_height = (height - 1) * stride_y + reach_y + 1 - 2 * pad_y + output_padding[0]
    out_width = (width - 1) * stride_x + reach_x + 1 - 2 * pad_x + output_padding[1]
    result = (batch, groups * outputs, out_height, out_width)

    # The patch of input pixels that can reach one tile of the output.
    rows = (tile_y - 1 + reach_y) // stride_y + 1
    columns = (tile_x - 1 + reach_x) // stride_x + 1
    patch_size, taps_size = tile_in * rows * columns, tile_in * tile_out * taps_y * taps_x
    if 4 * (patch_size + taps_size) > 48 * 1024:
        raise stridewise.Unsupported("the tiles need more than 48 KiB of shared memory")
    threads, out_tiles = tile_y * tile_x, ceil_div(outputs, tile_out)

    @T.inline
    def convolve(x, w, y):
        with T.launch_thread("blockIdx.z", batch * groups * out_tiles) as bz:
            by = T.launch_thread("blockIdx.y", ceil_div(out_height, tile_y))
            bx = T.launch_thread("blockIdx.x", ceil_div(out_width, tile_x))
            thread = T.launch_thread("threadIdx.x", threads)
            patch = T.alloc_shared((tile_in, rows, columns), "float32")
            taps = T.alloc_shared((tile_in, tile_out, taps_y, taps_x), "float32")
            sums = T.alloc_local((tile_out,), "float32")
            n, group = divide(bz // out_tiles, groups)
            first_out = bz % out_tiles * tile_out
            out_y, out_x = by * tile_y + thread // tile_x, bx * tile_x + thread % tile_x
            top = ceil_div(by * tile_y + pad_y - reach_y, stride_y)
            left = ceil_div(bx * tile_x + pad_x - reach_x, stride_x)
            for o in range(tile_out):
                sums[o] = 0.0

            for step in range(ceil_div(inputs, tile_in)):
                first_in, in_left = group * inputs + step * tile_in, inputs - step * tile_in
                # The threads load both tiles together, with zeros for what lies outside the tensors.
                for turn in range(ceil_div(patch_size, threads)):
                    c, row, column = unravel(turn * threads + thread, rows, columns)
                    if c < tile_in:
                        patch[c, row, column] = 0.0
                        if c < in_left and 0 <= top + row < height and 0 <= left + column < width:
                            patch[c, row, column] = x[n, first_in + c, top + row, left + column]
                for turn in range(ceil_div(taps_size, threads)):
                    c, o, ky, kx = unravel(turn * threads + thread, tile_out, taps_y, taps_x)
                    if c < tile_in:
                        taps[c, o, ky, kx] = 0.0
                        if c < in_left and first_out + o < outputs:
                            taps[c, o, ky, kx] = w[first_in + c, first_out + o, ky, kx]
                T.tvm_storage_sync("shared")  # the tiles are complete before any thread reads them

                for ky, kx in T.grid(taps_y, taps_x):
                    row, off_row = divide(out_y + pad_y - ky * dilation_y - top * stride_y, stride_y)
                    column, off_column = divide(out_x + pad_x - kx * dilation_x - left * stride_x, stride_x)
                    if off_row == 0 and off_column == 0:  # otherwise this tap falls between two pixels
                        for c in range(tile_in):
                            pixel = patch[c, row, column]
                            for o in range(tile_out):
                                sums[o] += pixel * taps[c, o, ky, kx]
                T.tvm_storage_sync("shared")  # and all have read them before the next step overwrites them

            for o in range(tile_out):
                if first_out + o < outputs and out_y < out_height and out_x < out_width:
                    y[n, group * outputs + first_out + o, out_y, out_x] = sums[o]

    @T.inline
    def add_bias(b, y):
        for block in T.thread_binding(ceil_div(math.prod(result), THREADS), thread="blockIdx.x"):
            for thread in T.thread_binding(THREADS, thread="threadIdx.x"):
                n, channel, row, column = unravel(block * THREADS + thread, *result[1:])
                if n < batch:
                    y[n, channel, row, column] += b[channel]

    if bias is None:

        @T.prim_func
        def plain(x: T.Buffer(input), w: T.Buffer(weight), y: T.Buffer(result)):
            convolve(x, w, y)

        return plain

    @T.prim_func
    def biased(x: T.Buffer(input), w: T.Buffer(weight), b: T.Buffer(bias), y: T.Buffer(result)):
        convolve(x, w, y)
        add_bias(b, y)

    return biased


def ceil_div(a, b):
    return (a + b - 1) // b


def divide(a, b):
    return a // b, a % b


def unravel(position, *extents):
    """Turn a flat position into indices, given the extents of all axes but the first."""
    inner = [position // math.prod(extents[axis + 1 :]) % extent for axis, extent in enumerate(extents)]
    return (position // math.prod(extents), *inner)


def check(schedule=conv2d_transpose, **options):
    # The pipeline "tirx" compiles what is written. TVM's default one would put in barriers of its own.
    return stridewise.check_schedule(
        schedule, "conv_transpose2d", parameters=TILES, tir_pipeline="tirx", **options
    )


if __name__ == "__main__":
    counts = check(max_examples=int(sys.argv[1]) if sys.argv[1:] else 200, workers=2)
    print(", ".join(f"{count} {outcome.value}" for outcome, count in counts.items()))
