"""Complex tensors, each as two real ones. An operator on them becomes operators on those, so
views and writes need no rules of their own."""

from __future__ import annotations

import functools
import itertools
from typing import TYPE_CHECKING, Any, Callable, Iterator, Sequence

import torch

from ferrule._native.builders import elementwise, fourier, reductions, shapes
from ferrule._native.errors import NotLowerable
from ferrule._native.frontends.torch import constants, containers, rules, scalars, spectra
from ferrule._native.frontends.torch.constants import Foreign
from ferrule._native.frontends.torch.rules.table import SCALAR_TYPES, named_dtype, rule
from ferrule._native.frontends.torch.tensors import Memory, Tensor
from ferrule._native.frontends.torch.walk import Walk
from ferrule._native.ir import Node
from ferrule._native.ir import primitives as p

if TYPE_CHECKING:
    from ferrule._native.frontends.torch.operators import Operator

_PART_DTYPES = {"complex64": "float32", "complex128": "float64"}
#: They do to each part what they do to the whole, as views do too.
_LINEAR = (
    *("add", "sub", "rsub", "neg", "sum", "mean", "cumsum", "clone", "copy", "_to_copy", "zero"),
    *("cat", "stack", "flip", "roll", "repeat", "tile", "pad", "constant_pad_nd", "tril", "triu"),
    *("index", "index_select", "gather", "index_put", "index_add", "where", "masked_fill", "fill"),
    *("slice_scatter", "select_scatter", "fft_fftshift", "fft_ifftshift"),
    *("zeros", "empty", "zeros_like", "empty_like", "new_zeros", "new_empty"),
)
_CONJUGATING_VIEWS = ("conj", "mH", "adjoint", "matrix_H")
#: They are linear in each tensor.
_PRODUCTS = ("mul", "matmul", "mm", "bmm", "mv", "dot", "outer", "einsum", "tensordot")
#: The parameters that hold values, and not indices or settings.
_VALUES = ("self", "other", "src", "source", "value", "values", "tensors")
_QUERIES = (
    *("size", "sym_size", "dim", "len", "numel", "sym_numel", "device", "layout", "is_cpu"),
    *("is_cuda", "_assert_tensor_metadata", "dtype", "is_complex", "is_floating_point"),
)
#: A product has a term for each choice of parts.
_MOST_COMPLEX_FACTORS = 5


class Complex:
    def __init__(self, make: Callable[[], Sequence[Any]]) -> None:
        self._make = make
        #: How it follows from a transform, as long as nothing has touched these memories.
        self._spectrum: spectra.Spectrum | None = None
        self._memories: list[Memory] = []

    @classmethod
    def of(cls, real: Any, imaginary: Any) -> Complex:
        return cls(lambda: (real, imaginary))

    @classmethod
    def of_spectrum(cls, spectrum: spectra.Spectrum) -> Complex:
        computed = functools.lru_cache(1)(spectrum.computed)
        memories = [Memory(lambda: computed()[0]), Memory(lambda: computed()[1])]
        made = cls.of(*map(Tensor, memories))
        made._spectrum, made._memories = spectrum, memories
        return made

    def view(self, spectrum: spectra.Spectrum, make: Callable[[], Sequence[Any]]) -> Complex:
        made = Complex(make)
        made._spectrum, made._memories = spectrum, self._memories
        return made

    @functools.cached_property
    def parts(self) -> Sequence[Any]:
        return self._make()

    @property
    def spectrum(self) -> spectra.Spectrum | None:
        return self._spectrum if all(each.content is None for each in self._memories) else None

    def memories(self) -> list[Memory]:
        return self._memories or [part.memory for part in self.parts]

    @property
    def like(self) -> Node:
        """Has its shape and its parts' dtype, and computes nothing."""
        if spectrum := self.spectrum:
            source = spectrum.source.real
            return shapes.full(source.graph, spectrum.shape, 0, source.dtype)
        return self.parts[0].node

    def values(self) -> Sequence[Any]:
        """Its parts, for an operator that neither writes to them nor makes a view."""
        if spectrum := self.spectrum:
            return [Tensor.of(node, is_plain=False) for node in spectrum.computed()]
        return self.parts


def _is_complex(value: Any) -> bool:
    if isinstance(value, Foreign):
        return bool(_part_dtype(value.read().dtype))
    return isinstance(value, (Complex, complex))


@functools.lru_cache(maxsize=None)
def _gives_complex(name: str) -> bool:
    return name in ("complex", "polar", "view_as_complex") or spectra.is_transform(name)


def _part_dtype(dtype: Any) -> str | None:
    return None if dtype is None else _PART_DTYPES.get(named_dtype(dtype))


def knows(name: str) -> bool:
    """Of the operators that have no rule for reals."""
    return _gives_complex(name) or name in ("view_as_real", "imag", "angle")


def concern(operator: Operator, arguments: Sequence[Any], leaves: Sequence[Any]) -> bool:
    """Whether it takes or gives complex values, other than constants that torch computes."""
    name, names = operator.name, operator.parameters
    dtype = arguments[names.index("dtype")] if "dtype" in names else None
    if not (_gives_complex(name) or _part_dtype(dtype) or any(map(_is_complex, leaves))):
        return False
    is_blank = "zeros" in name or "empty" in name
    is_needed = is_blank or name in _QUERIES or not all(map(constants.is_constant, leaves))
    return is_needed and not operator.is_plain


class Operation:
    """One operator that `concern`s complex values. `apply` takes an overload and its arguments."""

    def __init__(self, walk: Walk, operator: Operator, apply: Callable[..., Any]) -> None:
        self._walk, self._operator, self._apply = walk, operator, apply
        self._name = operator.rule or operator.name

    def _lacking(self) -> NotLowerable:
        name = self._operator.schema.name
        return NotLowerable(f"it uses {name} on complex values, which the native engine lacks")

    def _pair(self, value: Any) -> Any:
        if isinstance(value, complex):
            return Complex.of(value.real, value.imag)
        if isinstance(value, Foreign) and _is_complex(value):
            resolved = self._apply(torch.ops.aten.resolve_conj.default, value)
            both = self._apply(torch.ops.aten.view_as_real.default, resolved)
            return Complex.of(*self._apply(torch.ops.aten.unbind.int, both, -1))
        return value

    def _tensor(self, node: Node) -> Tensor:
        return self._walk.made(Tensor.of(node, is_plain=False))

    def _nodes(self, value: Any) -> fourier.Pair:
        parts = value.values() if isinstance(value, Complex) else [value]
        if not all(isinstance(part, Tensor) for part in parts):
            raise self._lacking()
        nodes = (self._walk.operand(x) if x.node.is_real else x.node for x in parts)
        return fourier.Pair(*map(rules.promotion.real, nodes))

    def _made(self, real: Node, imaginary: Node) -> Complex:
        return Complex.of(*map(self._tensor, rule["broadcast_tensors"]([real, imaginary])))

    def on(self, arguments: Sequence[Any]) -> Any:
        given = dict(zip(self._operator.parameters, containers.mapped(self._pair, list(arguments))))
        name, first, written = self._name, next(iter(given.values())), self._operator.written
        if written and (written != [0] or not isinstance(first, Complex)):
            raise self._lacking()
        if spectra.is_transform(name):
            return self._transform(first, given)
        if name in _QUERIES:
            return self._query(*given.values())
        if name in ("real", "imag"):
            return first.parts[name == "imag"]
        if isinstance(first, Complex) and (kept := self._some_modes(first, given)):
            return kept
        if name in _LINEAR or (rules.is_view(name) and name not in _CONJUGATING_VIEWS):
            return self._part_by_part(self._converting(given))
        result = self._product(given) if name in _PRODUCTS else self._function(*given.values())
        if not written:
            return result
        for part, new in zip(first.parts, result.parts):
            self._apply(torch.ops.aten.copy_.default, part, new, False)
        return first

    def _transform(self, x: Any, given: dict[str, Any]) -> Any:
        sizes = containers.mapped(functools.partial(scalars.from_sizes, self._walk), given)
        spectrum = spectra.of(self._name, self._nodes(x), sizes)
        if spectrum.is_real:
            return self._tensor(spectrum.computed()[0])
        return Complex.of_spectrum(spectrum)

    def _query(self, x: Complex, *others: Any) -> Any:
        if self._name == "dtype":
            return SCALAR_TYPES["complex64" if x.like.dtype == "float32" else "complex128"]
        if self._name in ("is_complex", "is_floating_point"):
            return self._name == "is_complex"
        if self._name == "_assert_tensor_metadata":
            return None
        return self._apply(self._operator, Tensor.of(x.like), *others)

    def _some_modes(self, x: Complex, given: dict[str, Any]) -> Complex | None:
        """A slice or a shift of a spectrum that is still to be computed."""
        name, spectrum = self._name, x.spectrum
        if not spectrum or not self._walk.is_grad_enabled:
            return None
        if name in ("fft_fftshift", "fft_ifftshift"):
            for axis in given["dim"] or range(x.like.rank):
                spectrum = spectrum.moved(axis, lambda part, at: rule[name](part, [at]))
            return Complex.of_spectrum(spectrum)
        bounds = [given.get(key) for key in ("start", "end", "step")]
        if name != "slice" or any(isinstance(bound, rules.Number) for bound in bounds):
            return None
        spectrum = spectrum.moved(given["dim"], lambda part, at: rule[name](part, at, *bounds))
        return x.view(spectrum, lambda: self._part_by_part(given).parts)

    def _converting(self, given: dict[str, Any]) -> dict[str, Any]:
        """With the dtype that it gives to the parts. It must give complex values."""
        first, other = given.get("self"), given.get("other")
        takes_type = self._name in ("to", "type_as") and other is not None
        typed_by = other if takes_type else first
        if (takes_type or self._name.endswith("_as")) and not isinstance(typed_by, Complex):
            raise self._lacking()
        if given.get("dtype") is not None:
            if not (dtype := _part_dtype(given["dtype"])):
                raise self._lacking()
            given = {**given, "dtype": SCALAR_TYPES[dtype]}
        if self._name in ("to", "type_as") and isinstance(first, Tensor):
            return {**given, "self": self._apply(torch.ops.aten.clone.default, first, None)}
        return given

    def _part_by_part(self, given: dict[str, Any]) -> Any:
        name, target = self._name, next(iter(given.values()))
        if any(isinstance(x, Complex) for key, x in given.items() if key not in _VALUES):
            raise self._lacking()
        is_shared = rules.is_view(name) or bool(self._operator.written)

        def halves(value: Any) -> Sequence[Any]:
            if isinstance(value, (list, tuple)):
                return list(map(list, zip(*map(halves, value))))
            if isinstance(value, Complex):
                return value.parts if is_shared and value is target else value.values()
            if isinstance(value, Tensor):
                return value, Tensor.of(shapes.full_like(value.node, 0), value.narrow)
            return value, value and 0

        columns = [halves(x) if key in _VALUES else (x, x) for key, x in given.items()]
        real, imaginary = (self._apply(self._operator, *each) for each in zip(*columns))
        if isinstance(real, (list, tuple)):
            return list(map(Complex.of, real, imaginary))
        return Complex.of(real, imaginary)

    def _product(self, given: dict[str, Any]) -> Complex:
        arguments = list(given.values())
        factors = [x for x in containers.leaves(arguments) if isinstance(x, Complex)]
        if len(factors) > _MOST_COMPLEX_FACTORS:
            raise self._lacking()
        operator = torch.ops.aten.mul.Tensor if self._name == "mul" else self._operator
        values = [x.values() for x in factors]
        sums: list[list[Node]] = [[], []]
        for choice in itertools.product((0, 1), repeat=len(factors)):
            parts = (both[side] for both, side in zip(values, choice))
            term = self._apply(operator, *_with_parts(arguments, parts)).node
            sums[sum(choice) % 2].append(-term if sum(choice) % 4 > 1 else term)
        return self._made(*(functools.reduce(Node.__add__, terms) for terms in sums))

    def _function(self, x: Any, *others: Any) -> Any:
        name = self._name
        if name == "div" and others[1:] in ((), (None,)) and not isinstance(others[0], Complex):
            divide = functools.partial(self._apply, torch.ops.aten.div.Tensor)
            return Complex.of(*(divide(part, others[0]) for part in x.values()))
        a, b = self._nodes(x).parts()
        if name == "view_as_complex":
            made = self._made(*(shapes.squeeze(part, -1) for part in shapes.split(a, -1, [1, 1])))
            return _sharing(made, made.parts, [x.memory])
        if name == "view_as_real":
            result = self._tensor(shapes.stack([a, b], -1))
            return _sharing(result, [result], x.memories())
        if name in ("conj", "_conj", "conj_physical"):
            made = self._made(a, -b)
            return made if "physical" in name else _sharing(made, made.parts, x.memories())
        if name == "complex":
            return self._made(a, self._nodes(*others).real)
        if name == "polar":  # torch's derivative takes the length to be positive.
            length = elementwise.guided(a, elementwise.magnitude(a))
            return self._made(*_polar(length, self._nodes(*others).real))
        if name == "exp":
            return self._made(*_polar(p.apply("exp", a), b))
        if name == "abs":
            length = elementwise.guided(p.apply("hypot", a, b), reductions.root(a * a + b * b))
            return self._tensor(length)
        if name == "angle":
            return self._tensor(p.apply("atan2", b, a))
        if name == "square" or (name == "pow" and others == (2,)):
            return self._made(a * a - b * b, a * b * 2)
        if name == "div" and others[1:] in ((), (None,)):
            return self._made(*_quotient(fourier.Pair(a, b), self._constant_or_nodes(others[0], a)))
        raise self._lacking()

    def _constant_or_nodes(self, x: Complex, like: Node) -> Sequence[Node]:
        if isinstance(x.values()[0], Tensor):
            return self._nodes(x).parts()
        return [p.scalar_like(like, part) for part in x.parts]


def _with_parts(arguments: list[Any], parts: Iterator[Any]) -> list[Any]:
    return containers.mapped(lambda x: next(parts) if isinstance(x, Complex) else x, arguments)


def _sharing(result: Any, tensors: Sequence[Tensor], memories: Sequence[Memory]) -> Any:
    """For a copy that is a view in torch: a write to one side spoils the other."""
    for tensor, memory in itertools.product(tensors, memories):
        tensor.memory.relate(memory)
    return result


def _polar(length: Node, angle: Node) -> tuple[Node, Node]:
    return length * p.apply("cos", angle), length * p.apply("sin", angle)


def _quotient(x: fourier.Pair, divisor: Sequence[Node]) -> tuple[Node, Node]:
    """Scaled, so that no square overflows."""
    c, d = divisor
    size = p.detach(p.apply("maximum", elementwise.magnitude(c), elementwise.magnitude(d)))
    c, d = c / size, d / size
    return x.times(fourier.Pair(c, -d)).each(lambda part: part / ((c * c + d * d) * size)).parts()
