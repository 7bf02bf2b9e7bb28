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
    MOVED_DIMS = "VIEW-15", "movedim() takes two integers, or two lists of one length"
    PROBABILITY = "VIEW-16", "the p of dropout lies in [0, 1]"


class IndexRule(Rule):
    INDEX_COUNT = "INDEX-1", "an index addresses no more axes than the tensor has"
    INDEX_TYPE = "INDEX-2", "an index tensor is a mask (bool or uint8), int32 or int64"
    MASK_SHAPE = "INDEX-3", "an index mask has the shape of the axes that it covers"


class ElementRule(Rule):
    BROADCAST = "ELEMENT-1", "operand shapes broadcast together", DOCUMENTED
    NUMERIC = "ELEMENT-2", "subtraction, negation, relu, clamp, floor_divide and remainder do not take bool"
    ALPHA = "ELEMENT-3", "alpha is a float only for a floating result, and a bool only for a bool result"
    A_BOUND = "ELEMENT-4", "clamp takes at least one bound"
    SCALAR_FITS = (
        "ELEMENT-5",
        "a fill value, bound or alpha lies in the range of the dtype, but float16 and bfloat16 overflow in "
        "where, in an assignment by index, and in a fill of one element",
    )
    BOOL_MASK = "ELEMENT-6", "the mask of masked_fill, masked_scatter or where is bool", DOCUMENTED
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
    OUT_DTYPE = "WRITE-4", "out has the result's dtype; for add, sub, mul, cat and stack, no lower a kind"
    LIST_LENGTHS = "WRITE-5", "the lists of a foreach function have one length"


class JoinRule(Rule):
    CAT_SHAPES = (
        "JOIN-1",
        "the tensors of cat have axes, and one shape but for dim; those of shape (0,) are skipped",
        DOCUMENTED,
    )
    STACK_SHAPES = "JOIN-2", "the tensors of stack have one shape", DOCUMENTED
    SHIFTS = "JOIN-3", "roll takes one shift for each dim, or one shift and no dim", DOCUMENTED
    REPEATS = "JOIN-4", "repeat takes a count of at least 0 for each axis, and maybe for new leading ones"
    COUNTS = "JOIN-5", "repeat_interleave takes integers of at least 0: one, or one for each position"
    OUTPUT_SIZE = "JOIN-6", "the output_size of repeat_interleave is the sum of the counts", DOCUMENTED
    GROUPS = "JOIN-7", "channel_shuffle takes 3 axes or more, and a positive groups that divides the second"
    A_TENSOR = "JOIN-8", "a list of tensors is not empty"


class PadRule(Rule):
    PAIRS = "PAD-1", "pad holds pairs, and no more than the tensor has axes", DOCUMENTED
    CROP = "PAD-2", "negative amounts crop no more than the axis holds"
    RANK = "PAD-3", "a mode other than constant pads 1 to 3 axes, and leaves 1 or 2 before them", DOCUMENTED
    NO_VALUE = "PAD-4", "a mode other than constant takes no value but 0"
    NUMERIC = "PAD-5", "reflect and replicate do not take bool"
    NOT_EMPTY = "PAD-6", "for reflect and replicate, only the batch axis may be empty"
    REFLECTS_ONCE = "PAD-7", "for reflect, each amount is less than the size of its axis"
    WRAPS_ONCE = "PAD-8", "for circular, each amount is at most the size of its axis, and no size is negative"


class PositionRule(Rule):
    DTYPE = "POSITION-1", "index is int64, or but for index_copy and index_fill also int32"
    IN_RANGE = "POSITION-2", "a position lies in [0, size) of its axis; for index_fill, in [-size, size)"
    INDEX_SHAPE = (
        "POSITION-3",
        "the index of gather or scatter has the rank of input, and is no larger except along dim",
        DOCUMENTED,
    )
    SRC_SHAPE = "POSITION-4", "the src of scatter has the rank of index, and is nowhere smaller", DOCUMENTED
    LIST = "POSITION-5", "the index of an index_ operation has at most one axis; it selects once from 0-d"
    SOURCE_SHAPE = "POSITION-6", "the source of index_copy or index_add has the slices' shape", DOCUMENTED
    SAME_DTYPE = "POSITION-7", "the source has the dtype of input"
    ENOUGH = "POSITION-8", "the source of masked_scatter has an element for each chosen one", DOCUMENTED


class CreateRule(Rule):
    SHAPE = "CREATE-1", "no size of a new or resized tensor is negative"
    RANGE = "CREATE-2", "arange takes finite numbers and a step that leads towards end, and makes no bool"


class OverlapRule(Rule):
    NOT_EXPANDED = "OVERLAP-1", "the destination has no axis of size above 1 with stride 0"
    NO_PARTIAL_OVERLAP = "OVERLAP-2", "a dense source and a dense destination are disjoint or the same view"
    NO_OVERLAP = (
        "OVERLAP-3",
        "dense values and indices of an indexed write are disjoint from a dense destination",
    )


class UpstreamRule(Rule):
    DTYPE = "UPSTREAM-1", "an upstream gradient has the floating dtype of the output", DOCUMENTED
    SHAPE = "UPSTREAM-2", "an upstream gradient has the shape of the output", DOCUMENTED


SECTIONS: dict[str, type[Rule]] = {
    "Views": ViewRule,
    "Indexing": IndexRule,
    "Element-wise operations and scatters": ElementRule,
    "Writes": WriteRule,
    "Joins, rolls and repeats": JoinRule,
    "pad": PadRule,
    "Gathers, scatters and the index_ operations": PositionRule,
    "New tensors": CreateRule,
    "Overlap in a write": OverlapRule,
    "The upstream gradient of a Case": UpstreamRule,
}

UNDEFINED = (
    "A write reaches one address twice, unless it accumulates by index, or it fills or assigns by index and "
    "stores the same bits each time. For masked_fill_, the elements that it keeps count as stored.",
    "A write reads an element from an address that it writes at another index.",
    "A float that is NaN, infinite or out of range is converted to an integer.",
    "A bound of clamp is NaN: the result differs between versions of PyTorch.",
    "A foreach function reads or writes, at one place of its lists, what it writes at another.",
    "An out= has another shape than the result. Or, unless the operation is element-wise, it repeats an "
    "address or shares one with an operand, or it is of a third dtype when two are joined.",
    "resize_ reaches beyond the storage, which adds uninitialized memory.",
    "The quotient of floor_divide or remainder is not finite, overflows, or rounds to another integer.",
    "An arange of integers is given floats or leaves its dtype's range; or index_add's alpha does.",
    "A circular pad is wider than what cropping leaves, or reflect or replicate crops an axis to nothing.",
    "Arguments that only some kernels check: a position out of range where nothing is selected, an empty "
    "index of the wrong shape or dtype, a 0-d source or destination beside one with axes, a uint8 condition.",
    "index_put_ gets a 0-d False beside other indices: the CPU's kernel writes as if it were True.",
    "A float16 or bfloat16 tensor is multiplied or divided by a wider tensor of one element that is outside "
    "its range: the CPU keeps that value, and a GPU rounds it first.",
    "dropout is in training, and its p is not 0.",
    "Bytes other than 0 and 1 are viewed as bool.",
    "A convolution in a Case has a weight that is not finite: kernels may multiply it by padding.",
)
