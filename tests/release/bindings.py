"""Compares hand-written bind(c) interfaces, and the types that they pass, with ferrule.h."""

import ctypes
import re

import cffi

from ferrule.capi import ffi as header_ffi
from release import c_abi
from release.installed import library

_PROTOTYPE = re.compile(r"^(\w[\w *]*?)(\w+) ?\((.*)\);$", re.M)
_STRUCT = re.compile(r"^typedef struct (\w+) \{.*?\} \w+;", re.M | re.S)
_BOUND_PROCEDURE = re.compile(
    r"(?:function|subroutine) +(\w+)[^\n]*\bbind *\( *c *(?:, *name *= *.(\w+).)? *\)"
    r"(.*?)^ *end *(?:function|subroutine)",
    re.M | re.S | re.I,
)


def _functions(text):
    """By name: the result's type, and each argument's type by its name."""
    return {
        name: (result, {n: t for t, n in re.findall(r"(\w[\w *]*[ *])(\w+)(?:,|$)", arguments)})
        for result, name, arguments in _PROTOTYPE.findall(text)
    }


def _bodies(source):
    source = re.sub(r"& *\n\s*&?", "", re.sub(r"!.*", "", source))
    return [(label or name.lower(), body) for name, label, body in _BOUND_PROCEDURE.findall(source)]


def _pointers_by_reference(body):
    """gfortran 12 prints `void *` for a c_ptr whether or not it has the value attribute."""
    for attributes, names in re.findall(r"type *\(c_ptr\)(.*)::(.*)", body.lower()):
        if "value" not in attributes:
            yield from re.findall(r"\w+", names)


def _fields(struct):
    return [(name, field.offset) for name, field in struct.fields]


def _agree(fortran, c):
    if c.kind == "struct" and fortran.kind != "struct":  # a handle goes as its only field
        return len(c.fields or ()) == 1 and _agree(fortran, c.fields[0][1].type)
    if fortran.kind != c.kind:
        return False
    if c.kind == "pointer":
        return "void" in (fortran.item.kind, c.item.kind) or _agree(fortran.item, c.item)
    if c.kind == "array":
        return fortran.length == c.length and _agree(fortran.item, c.item)
    if c.kind == "struct":
        return _fields(fortran) == _fields(c) and all(
            _agree(ours.type, theirs.type)
            for (_, ours), (_, theirs) in zip(fortran.fields, c.fields)
        )
    return c.kind == "void" or _number(fortran) == _number(c)


def _number(ctype):
    """Fortran has no unsigned integers, so the sign is left out."""
    return ctype.cname in ("float", "double"), header_ffi.sizeof(ctype.cname)


def _faults(ffi, fortran, c, body):
    (our_result, ours), (result, theirs) = fortran, c
    if not _agree(ffi.typeof(our_result), header_ffi.typeof(result)):
        yield f"it returns {our_result.strip()}, but C returns {result.strip()}"
    if len(ours) != len(theirs):
        yield f"it has {len(ours)} arguments, but C has {len(theirs)}"
        return
    by_reference = set(_pointers_by_reference(body))
    for (our_name, our_type), (name, c_type) in zip(ours.items(), theirs.items()):
        if our_type.replace("const ", "") in ("void *", "void **"):
            our_type = "void **" if our_name in by_reference else "void *"
        if our_name != name and our_name in theirs:
            yield f"{our_name} stands where C has {name}"
        elif (
            not _agree(ffi.typeof(our_type), header_ffi.typeof(c_type))
            or ("**" in our_type) != ("**" in c_type)
            or (our_type.startswith("const") and not c_type.startswith("const"))
        ):
            yield f"{our_name} is {our_type.strip()}, which does not match C's {c_type.strip()}"


def compare(prototypes, source):
    """Return the names that were compared, and the faults.

    `prototypes` is what gfortran's -fc-prototypes prints, and `source` the preprocessed Fortran.
    """
    header, symbols = _functions("\n".join(c_abi.record())), ctypes.CDLL(str(library()))
    ffi = cffi.FFI()
    structs = {match[1]: match[0] for match in _STRUCT.finditer(prototypes)}
    compared, faults = [], []
    # Others, such as a compiler's descriptors, need not be C that cffi reads.
    passed = {
        word
        for text in _PROTOTYPE.findall(prototypes)
        if text[1] in header
        for word in re.findall(r"\w+", text[2])
    }
    for name, text in structs.items():
        twin = re.sub("^c_", "ferrule_", name)
        is_named_alike = twin in header_ffi.list_types()[0]
        if name in passed or is_named_alike:
            ffi.cdef(text)
        if is_named_alike:
            compared.append(twin)
            if not _agree(ffi.typeof(name), header_ffi.typeof(twin)):
                faults.append(f"{name}: its fields are not those of {twin}")
    versions = {}
    for match in _PROTOTYPE.finditer(prototypes):
        versions.setdefault(match[2], set()).add(match[0])
    for name, body in _bodies(source):
        if name not in header:
            if name.startswith("ferrule_") and hasattr(symbols, name):
                faults.append(f"{name}: ferrule.h does not declare it")
            continue
        if name not in versions:
            faults.append(f"{name}: declare it at the top of a module, where it can be compared")
        for text in versions.get(name, ()):
            compared.append(name)
            found = _faults(ffi, _functions(text)[name], header[name], body)
            faults += [f"{name}: {fault}" for fault in found]
    return compared, faults
