"""`for_loop` and `cond`, and how they stay loops and branches in an export.

A trace is straight code. So while it is traced, each body runs once between marks, and `rebuild`
then moves the nodes between the marks into the blocks of TorchScript's own Loop and If.
"""

from __future__ import annotations

import re
from typing import Any, Callable, Sequence

import torch

from ferrule._base.errors import Status
from ferrule._torch import graphs
from ferrule.poptorch import _context
from ferrule.poptorch._errors import Error, Invalid, integer, of_type

_MARK = "ferrule_poptorch::mark"
_IN_PLACE = r"aten::(\w*[^_]_|__i(and|or|xor|lshift|rshift)__)"
_library = torch.library.Library("ferrule_poptorch", "DEF")
# Conservative analysis keeps the tracer from dropping marks whose results are not used.
_library.define("mark(Tensor[] values, str role, int count) -> Tensor[]", "CONSERVATIVE")
_library.impl("mark", lambda values, *_: [v.clone() for v in values], "CompositeImplicitAutograd")

Body = Callable[..., Any]


def _mark(role: str, values: Sequence[torch.Tensor], count: int = 0) -> list[torch.Tensor]:
    return torch.ops.ferrule_poptorch.mark(list(values), role, count)


def _copies(name: str, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """A body gets its inputs by value."""
    members = of_type(name, inputs, list)
    return [of_type(f"a member of {name}", member, torch.Tensor).clone() for member in members]


def _results(name: str, returned: Any) -> list[torch.Tensor]:
    members = returned if isinstance(returned, (list, tuple)) else [returned]
    return [of_type(f"a result of {name}", member, torch.Tensor) for member in members]


def _check_alike(what: str, found: list[torch.Tensor], expected: list[torch.Tensor]) -> None:
    shapes = [[[int(n) for n in tensor.shape] for tensor in each] for each in (found, expected)]
    if shapes[0] != shapes[1]:
        raise Invalid(f"{what} the shapes {shapes[0]} and {shapes[1]}. Make them agree.")


def for_loop(count: int, body: Body, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
    """Call `body` `count` times, each time on what it last returned."""
    count = integer("count", int(count) if isinstance(count, torch.Tensor) else count, 0)
    values, is_export = _copies("inputs", inputs), _context.is_export()
    if not values:
        raise Invalid("for_loop got no inputs. Pass the tensors that its body works on.")
    if is_export:
        values = _mark("loop", values, count)
    for _ in range(1 if is_export else count):
        values = _results("the loop's body", body(*values))
        _check_alike("the results and the inputs of for_loop's body have", values, inputs)
        values = values if is_export else [value.clone() for value in values]
    return _mark("end", values) if is_export else values


def cond(
    condition: torch.Tensor,
    then_body: Body,
    then_inps: list[torch.Tensor],
    else_body: Body,
    else_inps: list[torch.Tensor],
) -> list[torch.Tensor]:
    """The results of `then_body(*then_inps)` if the condition holds, or else of the other."""
    condition = condition if isinstance(condition, torch.Tensor) else torch.tensor(condition)
    if condition.numel() != 1:
        raise Invalid(f"the condition has shape {list(condition.shape)}. Reduce it to one value.")
    of_type("then_inps", then_inps, list)
    of_type("else_inps", else_inps, list)

    def branch(name: str, body: Body, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
        return _results(f"{name}_body", body(*_copies(f"{name}_inps", inputs)))

    if not _context.is_export():
        chosen = ("then", then_body, then_inps) if condition else ("else", else_body, else_inps)
        return branch(*chosen)
    _mark("if", [condition])
    first = branch("then", then_body, then_inps)
    _mark("else", first)
    second = branch("else", else_body, else_inps)
    _check_alike("the results of cond's two branches have", first, second)
    return _mark("end", second)


def rebuild(graph: Any) -> None:
    """Turn the marks in a traced graph into control flow."""
    if not graph.findAllNodes(_MARK, False):
        return
    _share_values(graph)
    #: For each open mark: its node, and the nodes since.
    stack: list[tuple[Any, list[Any]]] = [(None, [])]
    for node in list(graph.nodes()):
        if node.kind() != _MARK:
            stack[-1][1].append(node)
        elif _role(node) != "end":
            stack.append((node, []))
        else:
            opening, body = stack.pop()
            if _role(opening) == "loop":
                made = _make_loop(graph, opening, body, node)
            else:
                made = _make_branch(graph, *stack.pop(), opening, body, node)
            stack[-1][1].extend(made)
    graphs.remove_dead_code(graph)
    try:
        graph.lint()
    except RuntimeError as error:
        raise Error(
            "a tensor from the body of a for_loop or cond is used outside it. Return it instead.",
            Status.MODEL,
        ) from error


def _share_values(graph: Any) -> None:
    """The tracer reuses values wherever they were first made, which a block would hide."""
    first = graph.prependNode(graph.create("prim::Constant", 0))
    for node in list(graph.nodes())[1:]:
        if node.kind() in ("prim::Constant", "prim::GetAttr"):
            node.moveBefore(first)
        elif re.fullmatch(_IN_PLACE, node.kind()) and node.outputsSize() == 1:
            node.output().replaceAllUsesWith(node.inputsAt(0))
    first.destroy()


def _role(mark: Any) -> str:
    return mark.inputsAt(1).toIValue()


def _operands(mark: Any) -> list[Any]:
    return list(mark.inputsAt(0).node().inputs())


def _retire(mark: Any, replacements: Sequence[Any]) -> None:
    """Give the users of a mark's results these values instead."""
    for use in mark.output().uses():
        for old, new in zip(use.user.outputs(), replacements):
            old.replaceAllUsesWith(new)
        use.user.removeAllInputs()
    mark.destroy()


def _fill(block: Any, body: list[Any], results: list[Any]) -> None:
    for node in body:
        node.moveBefore(block.returnNode())
    for result in results:
        block.registerOutput(result)


def _add_outputs(node: Any, count: int) -> list[Any]:
    return [node.addOutput().setType(graphs.TENSOR) for _ in range(count)]


def _make_loop(graph: Any, opening: Any, body: list[Any], closing: Any) -> list[Any]:
    always = graph.insertConstant(True)
    always.node().moveBefore(next(iter(graph.nodes())))
    initial = _operands(opening)
    loop = graph.create("prim::Loop", [opening.inputsAt(2), always, *initial], 0)
    loop.insertBefore(opening)
    block = loop.addBlock()
    block.addInputToBlock().setType(graphs.INT)
    carried = [block.addInputToBlock().setType(graphs.TENSOR) for _ in initial]
    _retire(opening, carried)
    # Copies, as in a plain run: the next turn may write to what this one returns.
    results = []
    for value in _operands(closing):
        with graph.insert_point_guard(closing):
            results.append(graph.insert("aten::clone", [value]))
    copies = [each for value in results for each in _with_defaults(value.node())]
    _fill(block, body + copies, [always, *results])
    _retire(closing, _add_outputs(loop, len(initial)))
    return [loop]


def _with_defaults(node: Any) -> list[Any]:
    return [*(value.node() for value in list(node.inputs())[1:]), node]


def _make_branch(
    graph: Any, opening: Any, first: list[Any], middle: Any, second: list[Any], closing: Any
) -> list[Any]:
    test = graph.create("aten::Bool", _operands(opening), 1).insertBefore(opening)
    test.output().setType(graphs.BOOL)
    branch = graph.create("prim::If", [test.output()], 0).insertBefore(opening)
    _fill(branch.addBlock(), first, _operands(middle))
    _fill(branch.addBlock(), second, _operands(closing))
    count = len(_operands(closing))
    _retire(opening, [])
    _retire(middle, [])
    _retire(closing, _add_outputs(branch, count))
    return [test, branch]
