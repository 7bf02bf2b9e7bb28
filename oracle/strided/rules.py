"""The numbered constraints of views, element-wise operations and writes."""

from stridewise.oracle.errors import DOCUMENTED, Rule


class ViewRule(Rule):
    DIM = "VIEW-1", "a dim lies in [-rank, rank), where a 0-d tensor counts as rank 1"
    DISTINCT_DIMS = "VIEW-2", "no dim is named twice"
    RANK = "VIEW-3", "the tensor has a rank that the operation takes"
    POSITION = "VIEW-4", "a position lies in [-size, size) of its axis"
    STEP = "VIEW-5", "a step is positive"
    RANGE = "VIEW-6", "a narrowed range or an unfolded window has a size of at least 0 and fits its axis"
    ELEMENT_COUNT = (
        "VIEW-7",
        "a new shape has the same number of elements, and at most one unambiguous -1",
        DOCUMENTED,
    )
    VIEWABLE = "VIEW-8", "view() needs strides that can express the new shape", DOCUMENTED
    EXPAND = "VIEW-9", "expand() changes only axes of size 1, and adds only leading axes", DOCUMENTED
    SPLIT = "VIEW-10", "a split size or chunk count is positive, and listed sizes add up to the axis"
    IN_STORAGE = (
        "VIEW-11",
        "as_strided() takes one stride an axis, nothing negative, and stays in the storage",
        DOCUMENTED,
    )
    DTYPE_VIEW = (
        "VIEW-12",
        "a view as a dtype of another width needs a unit last stride and whole elements",
        DOCUMENTED,
    )
    MEMORY_FORMAT = (
        "VIEW-13",
        "channels_last needs rank 4, channels_last_3d rank 5, contiguous() a real format",
    )
    ARGUMENT_TYPE = "VIEW-14", "each argument of a tensor method has a type that the method takes"


class IndexRule(Rule):
    INDEX_COUNT = "INDEX-1", "an index addresses no more axes than the tensor has"
    INDEX_TYPE = "INDEX-2", "an index tensor is a mask (bool or uint8), int32 or int64"
    MASK_SHAPE = "INDEX-3", "an index mask has the shape of the axes that it covers"


class ElementRule(Rule):
    BROADCAST = "ELEMENT-1", "operand shapes broadcast together", DOCUMENTED
    NUMERIC = "ELEMENT-2", "subtraction, negation, relu and clamp do not take bool"
    ALPHA = "ELEMENT-3", "alpha is a float only for a floating result, and a bool only for a bool result"
    A_BOUND = "ELEMENT-4", "clamp takes at least one bound"
    SCALAR_FITS = "ELEMENT-5", "a fill value, bound or alpha lies in the range of the dtype"
    BOOL_MASK = "ELEMENT-6", "the mask of masked_fill is bool", DOCUMENTED
    ZERO_DIM_VALUE = "ELEMENT-7", "a tensor that serves as a fill value is 0-d"
    SCATTER_SHAPE = "ELEMENT-8", "the source of a scatter has the shape of the part that it replaces"


class WriteRule(Rule):
    FITS_DESTINATION = "WRITE-1", "the operands of a write broadcast to the destination's shape", DOCUMENTED
    CASTS_DOWN = (
        "WRITE-2",
        "in-place arithmetic keeps the destination's kind (bool, integer or float)",
        DOCUMENTED,
    )
    SAME_DTYPE = "WRITE-3", "values put through an index tensor have the destination's dtype", DOCUMENTED


class OverlapRule(Rule):
    NOT_EXPANDED = "OVERLAP-1", "the destination has no axis of size above 1 with stride 0"
    NO_PARTIAL_OVERLAP = "OVERLAP-2", "a dense source and a dense destination are disjoint or the same view"
    NO_OVERLAP = "OVERLAP-3", "dense values and indices of index_put_ are disjoint from a dense destination"


class UpstreamRule(Rule):
    DTYPE = "UPSTREAM-1", "an upstream gradient has the floating dtype of the output", DOCUMENTED
    SHAPE = "UPSTREAM-2", "an upstream gradient has the shape of the output", DOCUMENTED


SECTIONS: dict[str, type[Rule]] = {
    "Views": ViewRule,
    "Indexing": IndexRule,
    "Element-wise operations and scatters": ElementRule,
    "Writes": WriteRule,
    "Overlap in a write": OverlapRule,
    "The upstream gradient of a Case": UpstreamRule,
}

UNDEFINED = (
    "A write reaches one address twice, unless it fills with one scalar or accumulates by index.",
    "A write reads an element from an address that it writes at another index.",
    "A float that is NaN, infinite or out of range is converted to an integer.",
    "A bound of clamp is NaN: the result differs between versions of PyTorch.",
    "Bytes other than 0 and 1 are viewed as bool.",
    "A convolution in a Case has a weight that is not finite: kernels may multiply it by padding.",
)
