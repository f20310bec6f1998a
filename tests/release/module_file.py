"""Reads the public interface from one of gfortran's module files. Only recording needs this."""

import gzip
import re

# In the order of the file's first section.
_OPERATORS = "+ - + - * / ** // .and. .or. .eqv. .neqv. == == /= /= > > >= >= < < <= <= .not."
_INTRINSIC_GENERICS = [*(f"operator({sign})" for sign in _OPERATORS.split()), "assignment(=)"]
_ATTRIBUTES = ("allocatable", "pointer", "contiguous", "target", "optional")


def _nested_lists(text):
    stack = [[]]
    for token in re.findall(r"'(?:[^']|'')*'|[()]|[^\s()]+", text):
        if token == "(":
            stack.append([])
        elif token == ")":
            stack[-2].append(stack.pop())
        else:
            stack[-1].append(token.strip("'"))
    return stack[0]


class _Symbol:
    def __init__(self, name, fields):
        self.name = name.lower()
        attributes, self.components, *rest = fields
        self.flavour, self.intent = attributes[0], attributes[1].lower()
        self.flags = {word.lower() for word in attributes[7:]}
        self.type, _, _, self.arguments, *rest = rest[1:] if self.components else rest
        self.value = rest.pop(0) if self.flavour == "PARAMETER" else None
        self.shape, self.result, derived = rest[:3]
        self.bindings = dict(derived[1]) if derived else {}


class Module:
    def __init__(self, path):
        text = gzip.decompress(path.read_bytes()).decode().split("\n", 1)[1]
        operators, named_operators, generics, *_, table, names = _nested_lists(text)
        self._table = {row[0]: (row[1], row[5]) for row in zip(*[iter(table)] * 6)}
        self._names = dict(zip(names[::3], names[2::3]))
        self._generics = {name: members for name, _, *members in generics}
        self._operators = list(zip(_INTRINSIC_GENERICS, operators))
        self._operators += [(f"operator(.{name}.)", rest) for name, _, *rest in named_operators]

    def _symbol(self, number):
        return _Symbol(*self._table[number])

    def _declared(self, spec, flags, shape, intent=""):
        base, kind = spec[0].lower(), spec[1]
        if base == "class":  # the real type and attributes are those of a hidden component
            _, spec, shape, _, _, attributes, *_ = self._symbol(kind).components[0][1:]
            hidden = {word.lower() for word in attributes[7:]}
            flags = (flags | hidden) - {"pointer"}
            flags |= {"pointer"} if "class_pointer" in hidden else set()
            name = self._symbol(spec[1]).name
            words = [f"class({'*' if name == 'star' else name})"]
        elif base == "derived":
            words = [f"type({self._symbol(kind).name})"]
        elif base == "character":
            words = ["character(:)" if "DEFERRED_CL" in spec else "character(*)"]
        else:
            words = ["type(*)" if base == "assumed" else f"{base}({kind})"]
        if shape:
            extents = ".." if shape[2] == "ASSUMED_RANK" else ",".join(":" * int(shape[0]))
            words.append(f"dimension({extents})")
        words += [name for name in _ATTRIBUTES if name in flags]
        return ", ".join(words + [f"intent({intent})"] * (intent in ("in", "out", "inout")))

    def _procedure(self, name, number):
        symbol = self._symbol(number)
        arguments = "; ".join(
            f"{self._declared(each.type, each.flags, each.shape, each.intent)} :: {each.name}"
            for each in map(self._symbol, symbol.arguments)
        )
        prefix = "".join(f"{word} " for word in ("pure", "elemental") if word in symbol.flags)
        if "function" not in symbol.flags:
            return f"{prefix}subroutine {name}({arguments})"
        result = symbol if symbol.result == "0" else self._symbol(symbol.result)
        returned = self._declared(result.type, result.flags & {"pointer"}, result.shape)
        returned = returned.replace("character(:)", "character(*)")
        return f"{prefix}function {name}({arguments}) -> {returned}"

    def _type(self, symbol):
        yield f"type {symbol.name}"
        for _, name, spec, shape, _, _, attributes, access, *_ in symbol.components:
            # One of a private type is public only for the sake of our other modules.
            if access != "PRIVATE" and (spec[0] != "DERIVED" or spec[1] in self._names.values()):
                declared = self._declared(spec, {word.lower() for word in attributes[7:]}, shape)
                yield f"component {declared} :: {symbol.name}%{name}"
        for name, binding in symbol.bindings.items():
            if binding[0] == "PUBLIC":
                for specific in binding[-1][1::2] if binding[3] == "GENERIC" else [name]:
                    yield self._procedure(f"{symbol.name}%{name}", symbol.bindings[specific][-1])

    def facts(self):
        for name, members in [*self._generics.items(), *self._operators]:
            for number in members:
                if self._symbol(number).flavour == "PROCEDURE":
                    yield self._procedure(name, number)
        for name, number in self._names.items():
            if name.startswith("_") or name in self._generics:
                continue
            symbol = self._symbol(number)
            if symbol.flavour == "DERIVED":
                yield from self._type(symbol)
            elif symbol.flavour == "PROCEDURE":
                yield self._procedure(name, number)
            elif symbol.flavour == "PARAMETER" and symbol.type[0] == "INTEGER" and not symbol.shape:
                yield f"constant integer({symbol.type[1]}) :: {name} = {symbol.value[3]}"
            elif symbol.flavour != "MODULE":
                yield f"name {name}"
