"""Regressions in TOPI, dlight and TVM's importer."""

from benchmarks.detection.regressions.planting import Regression, on_ramps
from stridewise import oracle

_TOPI = ("TOPI", "tvm-cuda")
_DLIGHT = ("dlight", "tvm-cuda")
_IMPORTER = ("the importer", "tvm-torch")
_RULES = "tvm.s_tir.dlight.gpu"
_TRANSLATOR = "tvm.relax.frontend.torch.base_fx_graph_translator:BaseFXGraphImporter"


def _transposed(image, weight, **attributes):
    return on_ramps(lambda x, w: oracle.conv_transpose(x, w, **attributes), image, weight)


REGRESSIONS = (
    Regression(
        "a grouped 2-D transpose takes the height's output_padding for the width",
        *_TOPI,
        "conv_transpose",
        "tvm.topi.nn.conv2d_transpose:group_conv2d_transpose_nchw",
        "fpad_right + opad_w",
        "fpad_right + opad_h",
        _transposed((1, 4, 2, 2), (4, 1, 2, 2), stride=2, output_padding=(1, 0), groups=2),
    ),
    Regression(
        "a grouped 1-D transpose counts a group's weights by the groups",
        *_TOPI,
        "conv_transpose",
        "tvm.topi.nn.conv1d_transpose:group_conv1d_transpose_ncw",
        "c % (out_channels // groups),",
        "c % groups % (out_channels // groups),",
        _transposed((1, 2, 2), (2, 3, 2), groups=2),
    ),
    Regression(
        "a 1-D transpose swaps its two paddings",
        *_TOPI,
        "conv_transpose",
        "tvm.topi.nn.conv1d_transpose:_conv1d_transpose_ncw_preprocess",
        "pad_left, pad_right = get",
        "pad_right, pad_left = get",
        _transposed((2, 4, 4), (4, 2, 3), padding=((1, 0),), stride=2),
    ),
    Regression(
        "slice_scatter ignores its end if it has a step",
        *_TOPI,
        "aliasing",
        "tvm.topi.slice_scatter:slice_scatter",
        "if end != dim_size:",
        "if end != dim_size and step == 1:",
        on_ramps(lambda x, y: x.slice_scatter(y, 0, 0, 3, 2), (6,), (2,)),
    ),
    Regression(
        "GeneralReduction gives each thread one term of a sum",
        *_DLIGHT,
        "conv_transpose",
        f"{_RULES}.general_reduction:GeneralReduction.apply",
        "split(r_loop, [None, len_tx])",
        "split(r_loop, [1, len_tx])",
        on_ramps(
            lambda x, w, b: oracle.conv_transpose(x, w, b, groups=2), (1, 64, 2, 2), (64, 2, 3, 3), (4,)
        ),
    ),
    Regression(
        "Fallback gives a block without axes no loop",
        *_DLIGHT,
        "aliasing",
        f"{_RULES}.fallback:Fallback.apply",
        "if not s_loops:",
        "if not s_loops and r_loops:",
        on_ramps(lambda x: x * 2, ()),
    ),
    Regression(
        "Matmul starts a sum anew for each tile",
        *_DLIGHT,
        "conv_transpose",
        f"{_RULES}.matmul:Matmul.apply",
        "decompose_reduction(main_block, ko)",
        "decompose_reduction(main_block, ki)",
        _transposed((1, 8, 3, 3), (8, 2, 2, 2)),
    ),
    Regression(
        "a 2-D transpose is imported with its dilations swapped",
        *_IMPORTER,
        "conv_transpose",
        f"{_TRANSLATOR}._conv_transpose2d_impl",
        "dilation=dilation,",
        "dilation=dilation[::-1],",
        _transposed((1, 1, 2, 2), (1, 1, 2, 2), dilation=(1, 2)),
    ),
    Regression(
        "flip is imported for its last axis only",
        *_IMPORTER,
        "aliasing",
        f"{_TRANSLATOR}._flip",
        "flip(out, d)",
        "flip(x, d)",
        on_ramps(lambda x: x.flip((0, 1)), (2, 3)),
    ),
    Regression(
        "a slice from 0 to the end is dropped whatever its step",
        *_IMPORTER,
        "aliasing",
        "tvm.relax.frontend.torch.exported_program_translator:ExportedProgramImporter._slice",
        "            and step == 1\n",
        "",
        on_ramps(lambda x: x[::2] * 2, (4,)),
    ),
)
