"""The numbered constraints of views, element-wise operations and writes."""

from stridewise.oracle.errors import Rule

DIM = Rule("VIEW-1", "a dim lies in [-rank, rank), where a 0-d tensor counts as rank 1")
DISTINCT_DIMS = Rule("VIEW-2", "no dim is named twice")
RANK = Rule("VIEW-3", "the tensor has a rank that the operation takes")
POSITION = Rule("VIEW-4", "a position lies in [-size, size) of its axis")
STEP = Rule("VIEW-5", "a step is positive")
RANGE = Rule("VIEW-6", "a narrowed range or an unfolded window has a size of at least 0 and fits its axis")
ELEMENT_COUNT = Rule("VIEW-7", "a new shape has the same number of elements, and at most one unambiguous -1")
VIEWABLE = Rule("VIEW-8", "view() needs strides that can express the new shape")
EXPAND = Rule("VIEW-9", "expand() changes only axes of size 1, and adds only leading axes")
SPLIT = Rule("VIEW-10", "a split size or chunk count is positive, and listed sizes add up to the axis")
IN_STORAGE = Rule(
    "VIEW-11", "as_strided() takes one stride an axis, nothing negative, and stays in the storage"
)
DTYPE_VIEW = Rule("VIEW-12", "a view as a dtype of another width needs a unit last stride and whole elements")
MEMORY_FORMAT = Rule(
    "VIEW-13", "channels_last needs rank 4, channels_last_3d rank 5, contiguous() a real format"
)
ARGUMENT_TYPE = Rule("VIEW-14", "each argument of a tensor method has a type that the method takes")

INDEX_COUNT = Rule("INDEX-1", "an index addresses no more axes than the tensor has")
INDEX_TYPE = Rule("INDEX-2", "an index tensor is a mask (bool or uint8), int32 or int64")
MASK_SHAPE = Rule("INDEX-3", "an index mask has the shape of the axes that it covers")

BROADCAST = Rule("ELEMENT-1", "operand shapes broadcast together")
NUMERIC = Rule("ELEMENT-2", "subtraction, negation, relu and clamp do not take bool")
ALPHA = Rule("ELEMENT-3", "alpha is a float only for a floating result, and a bool only for a bool result")
A_BOUND = Rule("ELEMENT-4", "clamp takes at least one bound")
SCALAR_FITS = Rule("ELEMENT-5", "a fill value, bound or alpha lies in the range of the dtype")
BOOL_MASK = Rule("ELEMENT-6", "the mask of masked_fill is bool")
ZERO_DIM_VALUE = Rule("ELEMENT-7", "a tensor that serves as a fill value is 0-d")
SCATTER_SHAPE = Rule("ELEMENT-8", "the source of a scatter has the shape of the part that it replaces")

FITS_DESTINATION = Rule("WRITE-1", "the operands of a write broadcast to the destination's shape")
CASTS_DOWN = Rule("WRITE-2", "in-place arithmetic keeps the destination's kind (bool, integer or float)")
SAME_DTYPE = Rule("WRITE-3", "values put through an index tensor have the destination's dtype")
NOT_EXPANDED = Rule("OVERLAP-1", "the destination has no axis of size above 1 with stride 0")
NO_PARTIAL_OVERLAP = Rule("OVERLAP-2", "a dense source and a dense destination are disjoint or the same view")
NO_OVERLAP = Rule("OVERLAP-3", "dense values and indices of index_put_ are disjoint from a dense destination")

UPSTREAM_DTYPE = Rule("UPSTREAM-1", "an upstream gradient has the floating dtype of the output")
UPSTREAM_SHAPE = Rule("UPSTREAM-2", "an upstream gradient has the shape of the output")

SECTIONS: dict[str, tuple[Rule, ...]] = {
    title: tuple(
        rule for rule in list(globals().values()) if isinstance(rule, Rule) and rule.number.startswith(prefix)
    )
    for title, prefix in {
        "Views": "VIEW",
        "Indexing": "INDEX",
        "Element-wise operations and scatters": "ELEMENT",
        "Writes": "WRITE",
        "Overlap in a write": "OVERLAP",
        "The upstream gradient of a Case": "UPSTREAM",
    }.items()
}

UNDEFINED = (
    "A write reaches one address twice, unless it fills with one scalar or accumulates by index.",
    "A write reads an element from an address that it writes at another index.",
    "A float that is NaN, infinite or out of range is converted to an integer.",
    "A bound of clamp is NaN: the result differs between versions of PyTorch.",
    "Bytes other than 0 and 1 are viewed as bool.",
    "A convolution in a Case has a weight that is not finite: kernels may multiply it by padding.",
)
