"""A tiled, grouped conv_transpose2d in CUDA, checked for every choice of its tiles.

    python examples/cuda_conv_transpose.py [CASES]

It needs g++, but no GPU.
"""

import sys

import numpy as np

import stridewise
from stridewise.cuda import Kernel

TILES = {"tile_y": [1, 4], "tile_x": [2, 8], "tile_out": [1, 3]}

SOURCE = r"""
struct Axis { int in, out, taps, stride, padding, dilation; };

// How many input pixels can reach a tile of the output, and the first of them.
__device__ int patch_size(Axis a, int tile) { return (tile - 1 + a.dilation * (a.taps - 1)) / a.stride + 1; }
__device__ int patch_start(Axis a, int first_out) {
  int lowest = first_out + a.padding - a.dilation * (a.taps - 1);
  return lowest <= 0 ? 0 : (lowest + a.stride - 1) / a.stride;
}

// The input pixel that a tap carries to an output pixel, or -1 if there is none.
__device__ int source_of(Axis a, int out, int tap) {
  int position = out + a.padding - tap * a.dilation;
  return position >= 0 && position % a.stride == 0 && position / a.stride < a.in ? position / a.stride : -1;
}

// A block computes TILE_Y by TILE_X pixels of TILE_OUT channels.
// `inputs` and `outputs` count the channels of one group.
template <int TILE_Y, int TILE_X, int TILE_OUT>
__global__ void __launch_bounds__(TILE_Y * TILE_X)
conv_transpose(const float *x, const float *w, const float *bias, float *y,
               int groups, int inputs, int outputs, Axis v, Axis h)
{
  const int rows = patch_size(v, TILE_Y), columns = patch_size(h, TILE_X), area = v.taps * h.taps;
  extern __shared__ float memory[];
  float *patch = memory, *taps = memory + rows * columns;

  const int out_tiles = (outputs + TILE_OUT - 1) / TILE_OUT, first_out = blockIdx.z % out_tiles * TILE_OUT;
  const int image = blockIdx.z / out_tiles, group = image % groups;  // an image is one group of one sample
  const int count = min(TILE_OUT, outputs - first_out), thread = threadIdx.y * TILE_X + threadIdx.x;
  const int out_y = blockIdx.y * TILE_Y + threadIdx.y, out_x = blockIdx.x * TILE_X + threadIdx.x;
  const int top = patch_start(v, blockIdx.y * TILE_Y), left = patch_start(h, blockIdx.x * TILE_X);
  float sums[TILE_OUT] = {};

  for (int c = 0; c < inputs; ++c) {
    for (int i = thread; i < rows * columns; i += TILE_Y * TILE_X) {
      int row = top + i / columns, column = left + i % columns;
      if (row < v.in && column < h.in) patch[i] = x[((image * inputs + c) * v.in + row) * h.in + column];
    }
    for (int i = thread; i < count * area; i += TILE_Y * TILE_X)
      taps[i] = __ldg(&w[((group * inputs + c) * outputs + first_out) * area + i]);
    __syncthreads();  // both tiles are complete before any thread reads them

    for (int tap = 0; tap < area; ++tap) {
      int row = source_of(v, out_y, tap / h.taps), column = source_of(h, out_x, tap % h.taps);
      if (row < 0 || column < 0) continue;
      float pixel = patch[(row - top) * columns + column - left];
      for (int o = 0; o < count; ++o) sums[o] += pixel * taps[o * area + tap];
    }
    __syncthreads();  // and all have read them before the next channel overwrites them
  }

  if (out_y >= v.out || out_x >= h.out) return;
  for (int o = 0; o < count; ++o) {
    float offset = bias ? bias[group * outputs + first_out + o] : 0.0f;
    y[((image * outputs + first_out + o) * v.out + out_y) * h.out + out_x] = sums[o] + offset;
  }
}
"""


def conv_transpose2d(
    input, weight, bias, *, stride, padding, output_padding, dilation, groups, tile_y, tile_x, tile_out
):
    batch, channels, *extents = input.shape
    _, outputs, *taps = weight.shape
    reach = np.multiply(dilation, np.subtract(taps, 1))
    size = np.subtract(extents, 1) * stride + reach + 1 - np.multiply(padding, 2) + output_padding
    result = np.full((batch, groups * outputs, *size), np.nan, np.float32)
    if not result.size:
        return result  # CUDA refuses a grid without blocks

    axes = np.array([extents, size, taps, stride, padding, dilation], np.int32).T  # each row is an Axis
    patch = (np.subtract((tile_y, tile_x), 1) + reach) // stride + 1
    grid = (-(-size[1] // tile_x), -(-size[0] // tile_y), batch * groups * -(-outputs // tile_out))
    kernel = Kernel(SOURCE, f"conv_transpose<{tile_y}, {tile_x}, {tile_out}>")
    arguments = (input, weight, bias, result, groups, channels // groups, outputs, *axes)
    kernel(grid, (tile_x, tile_y), arguments, shared_mem=4 * (patch.prod() + tile_out * np.prod(taps)))
    return result


def run_check(**options):
    return stridewise.check(
        conv_transpose2d, "conv_transpose2d", parameters=TILES, contiguous=True, unbatched=False, **options
    )


if __name__ == "__main__":
    counts = run_check(max_examples=int(sys.argv[1]) if sys.argv[1:] else 500)
    print(", ".join(f"{count} {outcome.value}" for outcome, count in counts.items()))
