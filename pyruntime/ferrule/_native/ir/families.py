"""The families of primitives, as sets of names: ask `node.op in families.VIEWS`."""

#: They have no inputs.
LEAVES = frozenset(["input", "slot", "random", "parameter", "constant", "weight", "size", "iota"])
#: The same array, with a meaning for derivatives alone.
MARKS = frozenset(["detach", "variable"])
#: Views that hold each element of their input once.
REARRANGEMENTS = frozenset(["reshape", "permute"])
#: They read their one input by other strides.
VIEWS = REARRANGEMENTS | {"expand", "slice"}
#: They make one array of several.
JOINS = frozenset(["concat", "update"])
#: Each element is one of an input's, from a place that depends on no value.
MOVES = MARKS | VIEWS | JOINS
ELEMENTWISE = frozenset(["map", "cast"])
PRODUCTS = frozenset(["contract", "conv"])
#: Their second input holds places along an axis.
INDEXED = frozenset(["gather", "scatter"])
#: They hold a computation of their own, and `part` takes each of their results.
COMPOUNDS = frozenset(["scan", "rows"])
