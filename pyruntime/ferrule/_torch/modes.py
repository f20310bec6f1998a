"""Switches programs and traces between evaluation and training mode.

Recording a model turns each layer's `self.training` into a constant. This finds the constants that
came from torch's own layers. One in the user's code may be meant, as for noise, and so it stays.
"""

from __future__ import annotations

import copy
import re
from typing import Any, Iterator, Mapping, NamedTuple

import torch

from ferrule._base.errors import Error, Status
from ferrule._torch import graphs, operators
from ferrule._torch.randomness import call_draws

_FLAGS = ("train", "training", "use_input_stats")
_RATE = "dropout_p"
_LAYER_FILE = re.compile(r"torch[/\\]nn[/\\]modules[/\\](?!module\.)(\w+)\.py")
_LAYER_CLASS = re.compile(r"torch\.nn\.modules\.(\w+)\.")
_PASSES_MODE = re.compile(r"[=,] *self\.training *[,)]|if self\.training else 0")


class _Call(NamedTuple):
    node: Any
    operator: str
    #: By name. Anything but a number or None stands for a value that is not known.
    arguments: Mapping[str, Any]
    #: The file in `torch.nn.modules` of the layer that makes it, or "".
    layer: str
    is_in_transformer: bool

    @property
    def flag(self) -> str:
        """The parameter that has the mode. A norm without statistics has none."""
        if "_norm" in self.operator and self.arguments.get("running_mean") is None:
            return ""
        return next((name for name in _FLAGS if isinstance(self.arguments.get(name), bool)), "")

    @property
    def is_counter(self) -> bool:
        """Of the batches that a norm has seen."""
        return self.layer == "batchnorm" and self.operator in ("aten::add", "aten::add_")


def _changes(calls: list[_Call], training: bool) -> Iterator[tuple[_Call, str, Any]]:
    """Each argument that differs in that mode, with its new value."""
    for place, call in enumerate(calls):
        if call.flag and call.arguments[call.flag] != training:
            if training and call.arguments.get("momentum") == 0 and call.layer == "batchnorm":
                raise _stuck("a batch norm with momentum=None", training)
            yield call, call.flag, training
        elif call.arguments.get(_RATE) and not training:
            yield call, _RATE, 0.0
        elif call.arguments.get(_RATE) == 0 and training and call.is_in_transformer:
            # Evaluation mode has lost the rate, which a transformer layer shares with its dropout.
            following = next((each for each in calls[place:] if each.layer == "dropout"), None)
            if following and following.arguments.get("train") is False:
                yield call, _RATE, following.arguments["p"]


def _stuck(what: str, training: bool) -> Error:
    if training:
        return Error(
            Status.MODEL,
            f"it was saved in evaluation mode, and {what} in it cannot be switched to training. "
            "Save it in training mode and without run_decompositions(), or as a scripted module.",
        )
    return Error(
        Status.MODEL,
        f"it was saved in training mode, and {what} in it cannot be switched to evaluation. Call "
        ".eval() before you save it.",
    )


# ---- torch.export ----


def program_in_mode(program: Any, training: bool) -> Any:
    """One that shares the tensors of `program`, which is left as it is."""
    program = getattr(program, "_as_saved", program)  # A switch loses rates and counters.
    calls = _calls_of(program.graph_module)
    _refuse_decomposed(calls, training)
    if not any(_changes(calls, training)):
        return program
    switched = copy.copy(program)
    switched._as_saved = program
    switched._graph_module = copy.deepcopy(program.graph_module)
    for copied, own in zip(switched.graph.nodes, program.graph.nodes):
        copied.name = own.name  # A copy avoids names such as "input", which the signature has.
    calls = _calls_of(switched.graph_module)
    for call, name, value in list(_changes(calls, training)):
        _set_argument(call.node, name, value)
    for call in (each for each in calls if each.is_counter and not training):
        if call.operator == "aten::add":
            _set_argument(call.node, "other", 0)
        else:
            call.node.replace_all_uses_with(call.node.args[0])
            call.node.graph.erase_node(call.node)
    for part in _graph_modules(switched.graph_module):
        part.recompile()
    return switched


def statistics_written_by(node: Any) -> list[Any]:
    """In training mode a norm writes to its statistics, although its schema does not say so."""
    name = operators.schema_of(node.target).name
    if name not in ("aten::batch_norm", "aten::instance_norm") or not node.args[5]:
        return []
    return [each for each in node.args[3:5] if each is not None]


def _graph_modules(module: Any) -> list[Any]:
    return [part for part in module.modules() if isinstance(part, torch.fx.GraphModule)]


def _calls_of(module: Any) -> list[_Call]:
    """Those of torch's layers, and those whose line shows that they take their module's mode."""
    calls = []
    for node in (node for part in _graph_modules(module) for node in part.graph.nodes):
        schema = operators.schema_of(node.target)
        classes = [str(kind) for _, kind in (node.meta.get("nn_module_stack") or {}).values()]
        frame = (node.meta.get("stack_trace") or "").rpartition('File "')[2]
        found = _LAYER_CLASS.match("".join(classes[-1:])) or _LAYER_FILE.search(frame)
        if schema and (found or _PASSES_MODE.search(frame)):
            arguments = {formal.name: formal.default_value for formal in schema.arguments}
            arguments.update(zip(list(arguments), node.args), **node.kwargs)
            is_inside = any("torch.nn.modules.transformer." in kind for kind in classes)
            calls.append(_Call(node, schema.name, arguments, found[1] if found else "", is_inside))
    return calls


def _refuse_decomposed(calls: list[_Call], training: bool) -> None:
    """`run_decompositions` leaves some layers without a flag."""
    for call in calls:
        node, has_flag = call.node, call.flag or _RATE in call.arguments
        if training and ("no_training" in call.operator or _is_idle_dropout(call)):
            raise _stuck("a dropout or a norm", training)
        is_random = call.layer and not has_flag and call_draws(node.target, node.args, node.kwargs)
        if not training and is_random and call.layer != "pooling":
            raise _stuck("a dropout", training)
        is_batch_norm = "batch_norm" in call.operator and call.arguments.get(call.flag)
        if not training and is_batch_norm and call.layer == "instancenorm":
            raise _stuck("an instance norm", training)


def _is_idle_dropout(call: _Call) -> bool:
    return call.layer == "dropout" and call.operator in ("aten::clone", "aten::alias")


def _set_argument(node: Any, name: str, value: Any) -> None:
    place = [formal.name for formal in operators.schema_of(node.target).arguments].index(name)
    if place < len(node.args):
        node.update_arg(place, value)
    else:
        node.update_kwarg(name, value)


# ---- Traces ----


def free_trace(module: Any) -> None:
    """Have the layers that were traced in training mode follow their module's mode.

    It must come before any call, since torch keeps copies of the graphs that have run.
    """
    for part in module.modules():
        for name in part._c._method_names():
            free_graph(part._c._get_method(name).graph, part._c, training=False)


def free_graph(graph: Any, owner: Any, training: bool) -> bool:
    """Let a method of `owner` run in this mode too, if it is a trace of the other one. Says whether
    it was."""
    calls = list(_traced_calls(graph))
    changes = list(_changes(calls, training))
    if not changes:
        return False
    with graph.insert_point_guard(next(graph.nodes())):
        if owner.hasattr("training"):
            reading = graph.insertNode(graph.create("prim::GetAttr", [next(graph.inputs())], 1))
            mode = reading.s_("name", "training").output().setType(graphs.BOOL)
        else:  # It was saved frozen.
            mode = graph.insertConstant(False)
    for call, name, value in changes:
        place = list(call.arguments).index(name)
        rate = value or call.arguments[name]
        call.node.replaceInput(
            place, _rate(graph, call.node, mode, rate) if name == _RATE else mode
        )
    for call in (each for each in calls if each.is_counter and not training):
        call.node.output().replaceAllUsesWith(call.node.inputsAt(0))
        when_training, _ = _branch(graph, call.node, mode, outputs=0).blocks()
        call.node.moveBefore(when_training.returnNode())
    return True


def _branch(graph: Any, before: Any, mode: Any, outputs: int) -> Any:
    branch = graph.create("prim::If", [mode], outputs).insertBefore(before)
    branch.addBlock()
    branch.addBlock()
    return branch


def _rate(graph: Any, before: Any, mode: Any, in_training: float) -> Any:
    with graph.insert_point_guard(before):
        rates = [graph.insertConstant(rate) for rate in (in_training, 0.0)]
    branch = _branch(graph, before, mode, outputs=1)
    for block, rate in zip(branch.blocks(), rates):
        block.registerOutput(rate)
    return branch.output().setType(rates[0].type())


def _traced_calls(graph: Any) -> Iterator[_Call]:
    """Those of torch's layers. A trace keeps Python's stack for each node, innermost first."""
    for node in graph.nodes():
        if not re.search("dropout|_norm|rrelu|lstm|gru|rnn|attention|::add_$", node.kind()):
            continue
        files = re.findall(r"^(.*?)\(\d+\): \S+$", node.sourceRange(), re.MULTILINE)
        callers = [file for file in files if not re.search(r"torch.nn.functional\.py$", file)]
        schema, found = graphs.schema_of(node), _LAYER_FILE.search("".join(callers[:1]))
        if schema and found:
            arguments = {
                formal.name: value.toIValue() if value.node().kind() == "prim::Constant" else value
                for formal, value in zip(schema.arguments, node.inputs())
            }
            layers = _LAYER_FILE.findall(" ".join(callers))
            yield _Call(node, schema.name, arguments, found[1], "transformer" in layers)
