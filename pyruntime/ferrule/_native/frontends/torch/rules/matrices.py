"""Rules for the linear algebra of small matrices."""

from __future__ import annotations

from typing import Any

from ferrule._native.builders import eigen, matrices, products, shapes
from ferrule._native.errors import NotLowerable
from ferrule._native.frontends.torch.rules.promotion import as_node
from ferrule._native.frontends.torch.rules.table import Context, Narrow, rule
from ferrule._native.ir import Node
from ferrule._native.ir import primitives as p

_SINGULAR = "the model solves with a singular matrix"
_INDEFINITE = "the model takes the Cholesky factor of a matrix that is not positive definite"


def _with_info(
    found: tuple[Node, Node], context: Context, check_errors: bool, message: str
) -> tuple[Node, Narrow]:
    """From a result, and whether each of its steps has succeeded."""
    if check_errors:
        context.check(found[1], message)
    return found[0], Narrow(matrices.first_failure(found[1]), "int32")


def _leave_constants_to_torch(*operands: Node) -> None:
    """Its LAPACK keeps the bits and the signs that the model was made with."""
    if all(x.is_constant for x in operands):
        raise NotLowerable("it factors a constant matrix")


@rule("linalg_det", "det")
def _determinant(x: Node) -> Node:
    return matrices.determinant(x)


@rule("linalg_slogdet", "slogdet")
def _sign_and_logarithm(x: Node) -> tuple[Node, Node]:
    _leave_constants_to_torch(x)
    return matrices.sign_and_log_determinant(x)


@rule("logdet")
def _log_determinant(x: Node) -> Node:
    sign, logarithm = _sign_and_logarithm(x)
    return p.apply("where", sign < 0, float("nan"), logarithm)


@rule("linalg_solve_ex")
def _solve_with_info(
    A: Node, B: Node, context: Context, left: bool = True, check_errors: bool = False
) -> tuple[Node, Narrow]:
    _leave_constants_to_torch(A, B)
    decide = A.graph.conditions.decide_equal
    if not left:
        x, holds = matrices.solve(shapes.transpose(A), shapes.transpose(B))
        x = shapes.transpose(x)
    elif B.rank == 1 or (B.rank == A.rank - 1 and all(map(decide, B.shape, A.shape))):
        x, holds = matrices.solve(A, shapes.unsqueeze(B, -1))
        x = shapes.squeeze(x, -1)
    else:
        x, holds = matrices.solve(A, B)
    return _with_info((x, holds), context, check_errors, _SINGULAR)


def _solve_with_factors(
    A: Node, B: Node, context: Context, left: bool = True, check_errors: bool = False
) -> tuple[Node, None, None, Narrow]:
    x, info = _solve_with_info(A, B, context, left, check_errors)
    return x, None, None, info


@rule("linalg_solve")
def _solve(A: Node, B: Node, context: Context, left: bool = True) -> Node:
    return _solve_with_info(A, B, context, left, True)[0]


@rule("linalg_inv_ex")
def _inverse_with_info(
    x: Node, context: Context, check_errors: bool = False
) -> tuple[Node, Narrow]:
    _leave_constants_to_torch(x)
    found = matrices.solve(x, matrices.identity_like(x))
    return _with_info(found, context, check_errors, _SINGULAR)


@rule("linalg_inv", "inverse")
def _inverse(x: Node, context: Context) -> Node:
    return _inverse_with_info(x, context, True)[0]


@rule("linalg_solve_triangular")
def _solve_triangular(
    x: Node, B: Node, upper: bool, left: bool = True, unitriangular: bool = False
) -> Node:
    _leave_constants_to_torch(x, B)
    if left:
        return matrices.solve_triangular(x, B, upper, unitriangular)
    x, B = shapes.transpose(x), shapes.transpose(B)
    return shapes.transpose(matrices.solve_triangular(x, B, not upper, unitriangular))


@rule("linalg_cholesky_ex")
def _cholesky_with_info(
    x: Node, context: Context, upper: bool = False, check_errors: bool = False
) -> tuple[Node, Narrow]:
    _leave_constants_to_torch(x)
    lower, holds = matrices.cholesky(shapes.transpose(x) if upper else x)
    found = shapes.transpose(lower) if upper else lower, holds
    return _with_info(found, context, check_errors, _INDEFINITE)


@rule("linalg_cholesky", "cholesky")
def _cholesky(x: Node, context: Context, upper: bool = False) -> Node:
    return _cholesky_with_info(x, context, upper, True)[0]


@rule("cholesky_solve")
def _cholesky_solve(x: Node, input2: Node, upper: bool = False) -> Node:
    _leave_constants_to_torch(x, input2)
    return matrices.solve_by_cholesky(shapes.transpose(input2) if upper else input2, x)


@rule("cholesky_inverse")
def _cholesky_inverse(x: Node, upper: bool = False) -> Node:
    return _cholesky_solve(matrices.identity_like(x), x, upper)


@rule("_linalg_check_errors")
def _check_info(info: Node, api_name: str, is_matrix: bool, context: Context) -> None:
    context.check(p.apply("equal", info, 0), _INDEFINITE if "cholesky" in api_name else _SINGULAR)


@rule("linalg_eigh", "_linalg_eigh")
def _eigh(x: Node, context: Context, UPLO: str = "L", compute_v: bool = True) -> tuple[Node, Node]:
    _leave_constants_to_torch(x)
    return eigen.decomposed(x, UPLO.upper() == "U", context.check)


@rule("linalg_svd", "_linalg_svd")
def _svd(
    x: Node, context: Context, full_matrices: bool = True, compute_uv: bool = True
) -> tuple[Node, Node, Node]:
    _leave_constants_to_torch(x)
    left, values, right = eigen.singular(x, full_matrices, context.check)
    return left, values, shapes.transpose(right)


@rule("svd")
def _svd_in_columns(
    x: Node, context: Context, some: bool = True, compute_uv: bool = True
) -> tuple[Node, Node, Node]:
    left, values, right = _svd(x, context, not (some and compute_uv))
    if not compute_uv:
        left, right = shapes.full_like(left, 0), shapes.full_like(right, 0)
    return left, values, shapes.transpose(right)


@rule("linalg_pinv")
def _pseudo_inverse(
    x: Node,
    context: Context,
    rcond: Any = None,
    atol: Any = None,
    rtol: Any = None,
    hermitian: bool = False,
) -> Node:
    _leave_constants_to_torch(x)
    absolute, relative = (
        None if each is None else as_node(x.graph, each, x.dtype)
        for each in (atol, rtol if rcond is None else rcond)
    )
    return eigen.generalised_inverse(x, absolute, relative, hermitian, context.check)


@rule("linalg_matrix_exp", "matrix_exp")
def _exponential(x: Node) -> Node:
    _leave_constants_to_torch(x)
    return matrices.exponential(x)


@rule("linalg_matrix_power", "matrix_power")
def _matrix_power(x: Node, n: int, context: Context) -> Node:
    if n < 0:
        return _matrix_power(_inverse(x, context), -n, context)
    if n < 2:
        order = x.shape[-1]
        return x if n else p.expand(matrices.identity(x.graph, order, order, x.dtype), x.shape)
    half = _matrix_power(x, n // 2, context)
    square = products.matmul(half, half)
    return products.matmul(square, x) if n % 2 else square


rule.update(
    linalg_eigvalsh=lambda x, context, UPLO="L": _eigh(x, context, UPLO)[0],
    linalg_svdvals=lambda x, context: _svd(x, context, False)[1],
    pinverse=lambda x, context, rcond=1e-15: _pseudo_inverse(x, context, rcond),
    # What a decomposition makes. The factors that they also give serve only torch's derivatives.
    _linalg_det=lambda x: (_determinant(x), None, None),
    _linalg_slogdet=lambda x: (*_sign_and_logarithm(x), None, None),
    _linalg_solve_ex=_solve_with_factors,
)
