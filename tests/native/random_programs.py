"""Writes random torch programs, and inputs for them at the magnitudes of physical quantities.

A program takes `x` and `y`, both [rows, 6]. Each statement is drawn from the templates below, and
kept if torch runs it for two numbers of rows.
"""

import random
import re
import warnings

import numpy as np
import torch
import torch.nn.functional as F

WIDTH = 6

#: In a template A, B and C are real tensors, M is a mask, I holds integers, and N is new. D and E
#: are axes, K is a number, and S is a subscript.
_VIEWS = [
    *["N = A[S]"] * 4,
    *("N = A.transpose(D, E)", "N = A.unsqueeze(D)", "N = A.flatten(1)", "N = A.reshape(-1)"),
    *("N = A.view(-1, 2, 3)", "N = A.reshape(-1, 3)", "N = A.unflatten(-1, [-1, 2])"),
    *("N = A.narrow(-1, 1, 2)", "N = A.chunk(2, -1)[1]", "N = A.split(2, -1)[0]", "N = A.detach()"),
    *("N = A.contiguous()", "N = A.diagonal(0, -2, -1)", "N = A.unfold(-1, 2, 2)"),
    *("N = A.expand_as(B)", "N = A.movedim(D, E)", "N = A.to(B.dtype)", "N = A.select(-1, 1)"),
]
_WRITES = [
    *["A[S] = B[S]", "A[S] += B[S]", "A[S] = K"] * 2,
    *("A += B", "A *= K", "A.sub_(B, alpha=2)", "A.div_(B)", "A.copy_(B)", "A[S].mul_(B[S])"),
    *("A.clamp_(min=K)", "A.abs_()", "A.neg_()", "A[S].zero_()", "A.tanh_()", "A.relu_()"),
    *("A[M] = K", "A.masked_fill_(M, K)", "A[M] = B[M] * K", "A[M] += K", "A[:, [2, 0]] = K"),
    *("A.scatter_add_(-1, I % 2, B)", "A.addcmul_(B, C)", "M[S] = False", "I += 1"),
]
_ARITHMETIC = [
    *(f"N = A {sign} {other}" for sign in "+-*/" for other in ("B", "B[S]", "K")),
    *("N = K - A", "N = A * M", "N = A + I", "N = I * K", "N = A ** 2", "N = A.abs() ** 0.7"),
    *("N = A.abs().sqrt()", "N = A.abs().log()", "N = A.abs().log1p()", "N = (-A.abs()).exp()"),
    *("N = A.tanh()", "N = A.sigmoid()", "N = F.softplus(A)", "N = F.silu(A)", "N = A.relu()"),
    *("N = torch.maximum(A, B)", "N = A.clamp(max=K)", "N = torch.hypot(A, B)", "N = A.sign()"),
    *("N = torch.atan2(A, B)", "N = torch.lerp(A, B, 0.25)", "N = A.double()", "N = A.float()"),
    *("N = A.clone()", "N = torch.where(M, A, B)", "N = torch.where(M, A, K)", "N = A.floor()"),
    *("N = A.nan_to_num()", "N = A.abs().rsqrt()", "N = torch.zeros_like(A)"),
]
_MASKS = [
    *("N = A > B", "N = A <= K", "N = A > A.mean(D, True)", "N = ~M", "N = M & (A < 0)"),
    *("N = M.any(D)", "N = M.sum(D)", "N = A.argmax(D, True)", "N = M.long() - I", "N = I > 1"),
    *("N = A.isfinite()", "N = I // 2"),
]
_REDUCTIONS = [
    *(f"N = A.{name}(D, {kept})" for name in ("sum", "mean", "amax") for kept in (True, False)),
    *("N = A.std(D, keepdim=True)", "N = A.var(D)", "N = A.norm(2, D, True)", "N = A.min(D)[0]"),
    *("N = A - A.mean(D, True)", "N = A.cumsum(D)", "N = A.logsumexp(D)", "N = A.softmax(D)"),
    *("N = A.sum()", "N = A.prod(-1)", "N = F.layer_norm(A, [6])", "N = A.diff(1, D)"),
    *("N = A.sort(D)[0]", "N = A @ self.matrix", "N = F.linear(A, self.matrix, self.scale)"),
    *("N = A * self.scale", "N = torch.einsum('...i,...j->...ij', A, B)", "N = (A * B).sum(-1)"),
]
_COPIES = [
    *("N = torch.cat([A, B], D)", "N = torch.stack([A, B], D)", "N = A.flip(D)"),
    *("N = A.roll(1, D)", "N = A[:, [1, 0, 1]]", "N = A.gather(-1, I % 2)"),
    *("N = F.pad(A, [1, -1])", "N = F.pad(A.tile([3]), [2, -1], 'circular')"),
]
_FAMILIES = [
    _VIEWS,
    _VIEWS,
    _WRITES,
    _WRITES,
    _ARITHMETIC,
    _ARITHMETIC,
    _MASKS,
    _REDUCTIONS,
    _COPIES,
]

_NUMBERS = ["0.0", "1.0", "-1.0", "2", "0.5", "273.15", "101325.0", "1e-8", "1e20", "-3e-20"]
_SLICES = [":", ":", "1:", ":-1", "::2", "1::2", "1:4", ":3", "-2:", "0", "-1", "2", "None", ":1"]
_KINDS = {"A": "real", "B": "real", "C": "real", "M": "mask", "I": "integers"}
_LARGEST = 3000


def members(dtype):
    generator = torch.Generator().manual_seed(0)
    shapes = {"scale": [WIDTH], "matrix": [WIDTH, WIDTH]}
    kind = getattr(torch, dtype)
    return {k: torch.randn(shape, generator=generator).to(kind) for k, shape in shapes.items()}


def _kind_of(tensor):
    return (
        "real"
        if tensor.is_floating_point()
        else "mask"
        if tensor.dtype == torch.bool
        else "integers"
    )


def _run(statements, dtypes, rows):
    """The variables after these statements."""
    names = {"torch": torch, "F": F, "self": type("Members", (), members(dtypes[0]))}
    for name, dtype in zip("xy", dtypes):
        names[name] = torch.rand(rows, WIDTH, dtype=getattr(torch, dtype))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        exec("\n".join(statements), names)
    return {name: value for name, value in names.items() if re.fullmatch(r"v\d+", name)}


def _is_spread(tensor):
    return any(step == 0 and extent > 1 for step, extent in zip(tensor.stride(), tensor.shape))


def _statement(generator, variables):
    """None where the template finds no operands. torch leaves a write undefined if it overlaps
    what it reads, or itself, so none does."""
    template, written = generator.choice(generator.choice(_FAMILIES)), []
    chosen = {"N": f"v{len(variables)}"}
    for letter in dict.fromkeys(re.findall(r"\b[ABCMI]\b", template)):
        fitting = [name for name, x in variables.items() if _kind_of(x) == _KINDS[letter]]
        if not fitting:
            return None
        chosen[letter] = name = generator.choice(fitting + fitting[-3:] * 2)
        memory = variables[name].untyped_storage().data_ptr()
        if template in _WRITES and not written:
            written.append(memory)
            if _is_spread(variables[name]):
                return None
        elif memory in written:
            chosen[letter] += ".clone()"

    def filled(match):
        if match[0] == "S":
            rows = generator.choice([":"] * 6 + ["...", "...", "1:", ":-1", "0"])
            return ", ".join([rows, *generator.choices(_SLICES, k=generator.choice([1, 1, 2]))])
        if match[0] in "DE":
            return generator.choice(["-1", "-1", "1", "1", "-2", "0"])
        return generator.choice(_NUMBERS) if match[0] == "K" else chosen[match[0]]

    return re.sub(r"\b[ABCMINDEKS]\b", filled, template)


def program(seed):
    """Its code, as `sources.module_of` takes it, and the dtypes of its inputs."""
    generator = random.Random(seed)
    dtypes = generator.choice([("float32",) * 2] * 3 + [("float64",) * 2, ("float32", "float64")])
    statements = ["v0 = x.clone()", "v1 = y * 1"]
    variables, length = _run(statements, dtypes, 7), generator.randint(6, 18)
    while len(statements) < length:
        statement = _statement(generator, variables)
        try:
            runs = [_run([*statements, statement], dtypes, n) for n in (7, 11) if statement]
        except (RuntimeError, IndexError, ValueError):
            continue
        if runs and all(0 < x.numel() < _LARGEST and x.dim() < 6 for x in runs[1].values()):
            statements, variables = [*statements, statement], runs[0]
    return "; ".join([*statements, ", ".join(variables)]), dtypes


def in_float64(code, dtypes):
    """The same program for float64 inputs. A conversion copies just where it did before."""
    *statements, results = code.split("; ")
    variables = _run(statements, dtypes, 7)
    for place, statement in enumerate(statements):
        if match := re.fullmatch(r"(v\d+) = (v\d+)\.(float|double|to)\(.*", statement):
            copies = variables[match[1]].dtype != variables[match[2]].dtype
            statements[place] = f"{match[1]} = {match[2]}" + ".clone()" * copies
        elif (match := re.match(r"(v\d+) = ", statement)) and _kind_of(
            variables[match[1]]
        ) == "real":
            statements[place] += f"; {match[1]} = {match[1]}.double()"
    return "; ".join([*statements, results])


def physical_inputs(generator, dtypes, rows):
    """Each column has a magnitude of its own, and may vary little about a large mean."""
    reach = generator.choice([1, 6, 12, 30])
    middle = generator.uniform(reach - 30, 30 - reach) * generator.integers(2)
    arrays = []
    for dtype in dtypes:
        magnitudes = 10 ** (middle + generator.uniform(-reach, reach, generator.choice([1, WIDTH])))
        spread = generator.choice([1, 1, 1e-2, 1e-5], magnitudes.size)
        values = (spread < 1) + spread * generator.normal(size=(rows, WIDTH))
        arrays.append(np.asarray(values * magnitudes, dtype))
    return arrays
