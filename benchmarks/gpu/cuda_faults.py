"""Five mistakes that planted_faults.py puts into the CUDA example, each as a text and its replacement."""

EXAMPLE = "examples/cuda_conv_transpose.py"
FAULTS = {
    "no barrier after the loads": ("__syncthreads();  // both", "// both"),
    "no barrier before the next loads": ("__syncthreads();  // and all", "// and all"),
    "unguarded load of the patch": ("if (row < v.in && column < h.in) patch", "if (column < h.in) patch"),
    "accumulator not zeroed": ("sums[TILE_OUT] = {};", "sums[TILE_OUT];"),
    "weights of the first group": ("w[((group * inputs + c)", "w[((c)"),
}
