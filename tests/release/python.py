"""The public Python names, with their arguments, defaults, enum values and base classes."""

import ast
import dis
import enum
import importlib
import inspect
import pkgutil
import re
from inspect import Parameter

from release import recorded

_PROTOCOLS = [
    "call",
    "enter",
    "exit",
    "iter",
    "next",
    "len",
    "getitem",
    "setitem",
    "contains",
    "bool",
]
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class _Text(str):
    __repr__ = str.__str__


def _is_ours(thing):
    return (getattr(thing, "__module__", None) or "").split(".")[0] == "ferrule"


def _default(value):
    if value is Parameter.empty:
        return value
    if isinstance(value, enum.Enum):
        return _Text(f"{type(value).__name__}.{value.name}")
    try:
        ast.literal_eval(repr(value))
    except (ValueError, SyntaxError):
        return _Text("...")
    return _Text(repr(value))


def _parameters(function):
    return [
        each.replace(annotation=Parameter.empty, default=_default(each.default))
        for each in inspect.signature(function).parameters.values()
    ]


def _signature(function):
    try:
        public = [each for each in _parameters(function) if not each.name.startswith("_")]
    except ValueError:  # a class that takes its constructor from a built-in
        return ""
    return f" takes {inspect.Signature(public)}"


def _describe_members(path, owner):
    """Of a class, what our own code defines. An instance adds what its constructor has set."""
    cls = owner if inspect.isclass(owner) else type(owner)
    names = {
        name
        for base in filter(_is_ours, cls.__mro__)
        for name in [*vars(base), *vars(base).get("__annotations__", ())]
    }
    for name in sorted(names | set(getattr(owner, "__dict__", ()))):
        if not name.startswith("_") or name in (f"__{each}__" for each in _PROTOCOLS):
            member = inspect.getattr_static(owner, name, None)
            if inspect.isfunction(member) or isinstance(member, (classmethod, staticmethod)):
                yield f"{path}.{name}{_signature(getattr(owner, name))}"
            elif isinstance(member, property) and member.fset:
                yield f"{path}.{name} can be set"
            else:
                yield f"{path}.{name}"


def _describe_instance(path, cls):
    """Groups such as `Options().Training` have private classes, but public methods."""
    try:
        instance = cls()
    except Exception:
        return
    for name in dir(instance):
        if name.startswith("_") or (hasattr(cls, name) and name in _foreign_names(cls)):
            continue
        member = getattr(instance, name, None)
        if _is_ours(type(member)) and not isinstance(member, enum.Enum):
            yield from _describe_members(f"{path}().{name}", member)


def _attributes_set(cls):
    """What the methods assign to `self`, since most classes cannot be made without a model."""
    return {
        step.argval
        for base in filter(_is_ours, cls.__mro__)
        for method in filter(inspect.isfunction, vars(base).values())
        for before, step in zip(dis.get_instructions(method), [*dis.get_instructions(method)][1:])
        if step.opname == "STORE_ATTR" and "self" in str(before.argval) and step.argval[0] != "_"
    }


def _foreign_names(cls):
    return {name for base in cls.__mro__ if not _is_ours(base) for name in vars(base)}


def _describe(path, thing, homes):
    if inspect.isclass(thing) and issubclass(thing, enum.Enum):
        yield from (f"{path}.{name} == {each.value!r}" for name, each in thing.__members__.items())
    elif inspect.isclass(thing):
        yield path + _signature(thing)
        yield from _describe_members(path, thing)
        yield from (f"{path} sets {name}" for name in sorted(_attributes_set(thing)))
        yield from _describe_instance(path, thing)
    else:
        yield path + (_signature(thing) if inspect.isroutine(thing) else "")
    for base in thing.__mro__[1:-1] if inspect.isclass(thing) else ():
        home = homes.get(id(base), f"{base.__module__}.{base.__name__}")
        if "._" not in home and base.__module__ not in ("typing", "abc", "enum"):
            yield f"{path} is a {home}"


def _public_modules(module):
    yield module
    for found in pkgutil.iter_modules(getattr(module, "__path__", ())):
        if not found.name.startswith("_"):
            yield from _public_modules(importlib.import_module(f"{module.__name__}.{found.name}"))


def record():
    things, homes = {}, {}
    for module in _public_modules(importlib.import_module("ferrule")):
        own = [name for name, thing in vars(module).items() if _is_ours(thing) and name[0] != "_"]
        version = ["__version__"] * hasattr(module, "__version__")
        for name in [*getattr(module, "__all__", own), *version]:
            things[f"{module.__name__}.{name}"] = getattr(module, name)
    for path, thing in things.items():
        home = homes.setdefault(id(thing), path)
        if home != path and callable(thing):
            yield f"{path} is {home}"
    for path, thing in things.items():
        if homes[id(thing)] == path or not callable(thing):
            yield from _describe(path, thing, homes)
    lib = things["ferrule.capi.lib"]
    names = [f"ferrule.capi.lib.{name}" for name in dir(lib) if name.lower()[:8] == "ferrule_"]
    # An internal name is no promise, unless a release has listed it already.
    listed = recorded("python")
    yield from (name for name in names if "_internal_" not in name.lower() or name in listed)


def _find(path):
    first, *steps = path.split(".")
    thing = importlib.import_module(first)
    for step in steps:
        name = step.rstrip("()")
        if inspect.ismodule(thing) and not hasattr(thing, name):
            thing = importlib.import_module(f"{thing.__name__}.{name}")
        elif name in getattr(thing, "__dataclass_fields__", ()) or any(
            name in vars(base).get("__annotations__", ()) for base in getattr(thing, "__mro__", ())
        ):
            thing = getattr(thing, name, None)
        else:
            thing = getattr(thing, name)
        thing = thing() if step.endswith("()") else thing
    return thing


class _AnyName(dict):
    """Lets a default such as `Mode.Sync` evaluate to its own text."""

    def __missing__(self, name):
        return type(name, (), {"__getattr__": lambda _, member: _Text(f"{name}.{member}")})()


def signature_faults(signature, function):
    """Why a call that fitted the recorded `signature` would fail, or mean something else."""
    old = inspect.signature(eval(f"lambda {signature[1:-1]}: None", {}, _AnyName())).parameters
    new = _parameters(function)
    by_name = {each.name: each for each in new}
    for index, was in enumerate(old.values()):
        now = by_name.get(was.name)
        if was.kind in _VARIADIC:
            places = [place for place, each in enumerate(new) if each.kind == was.kind]
            if not places or (was.kind == Parameter.VAR_POSITIONAL and places != [index]):
                yield f"{was} is gone or has moved"
        elif now is None:
            yield f"{was.name} is gone"
        elif was.kind in _POSITIONAL and (now.kind not in _POSITIONAL or new.index(now) != index):
            yield f"{was.name} has moved"
        elif now.kind not in (was.kind, Parameter.POSITIONAL_OR_KEYWORD):
            yield f"{was.name} is no longer a keyword"
        elif was.default is not Parameter.empty and now.default is Parameter.empty:
            yield f"{was.name} is now required"
        elif was.default not in (Parameter.empty, ...) and repr(was.default) != now.default:
            yield f"the default of {was.name} is now {now.default}"
    for now in new:
        is_new = now.name not in old and now.kind not in _VARIADIC and now.name[0] != "_"
        if is_new and now.default is Parameter.empty:
            yield f"{now.name} is new and required"


def _faults(fact):
    path, relation, value = re.fullmatch(
        r"(\S+) ?(takes|sets|==|is a|is|can be set|) ?(.*)", fact
    ).groups()
    thing = _find(path)
    if relation == "takes":
        yield from signature_faults(value, thing)
    elif (
        (relation == "==" and repr(thing.value) != value)
        or (relation == "sets" and value not in {*_attributes_set(thing), *dir(thing)})
        or (relation == "is a" and not issubclass(thing, _find(value)))
        or (relation == "is" and thing is not _find(value))
        or (relation == "can be set" and isinstance(thing, property) and not thing.fset)
    ):
        yield "it has changed"


def broken(facts):
    faults = []
    for fact in facts:
        try:
            faults += [f"{fact}\n    {fault}" for fault in _faults(fact)]
        except (AttributeError, ImportError, TypeError) as error:
            faults.append(f"{fact}\n    {error}")
    return faults
