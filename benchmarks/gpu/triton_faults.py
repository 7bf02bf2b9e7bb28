"""The faults that planted_faults.py puts into the Triton example, each as a text and its replacement."""

EXAMPLE = "examples/triton_conv_transpose.py"
FAULTS = {
    "unguarded store": ("total, has_channel[:, None] & has_pixel)", "total, has_channel[:, None])"),
    # The lanes that it reads too many are never stored, so every value stays right.
    "unguarded load": ("channel, has_channel)[:, None]", "channel)[:, None]"),
    "load without other": ("has_channel, other=0.0)", "has_channel)"),
    "groups write to the same planes": (
        "out_plane = (image * groups + group)",
        "out_plane = (image * groups)",
    ),
    "taps between the strides": (" & (shifted % stride == 0)", ""),
}
