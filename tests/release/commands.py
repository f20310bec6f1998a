"""The subcommands of `ferrule`, with their arguments, flags and choices."""

import argparse
import contextlib
import io
import sys
from importlib.metadata import distribution
from unittest import mock


def _parser(*words):
    """The parser that the installed command would use for `words`."""
    (script,) = [each for each in distribution("ferrule").entry_points if each.name == "ferrule"]
    parsers = []

    def capture(parser, *_):
        parsers.append(parser)
        raise SystemExit

    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(argparse.ArgumentParser, "parse_known_args", capture))
        stack.enter_context(mock.patch.object(sys, "argv", ["ferrule", *words, "--help"]))
        stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        stack.enter_context(contextlib.suppress(SystemExit))
        script.load()()
    return parsers[0]


def _subcommands(parser):
    (action,) = [each for each in parser._actions if each.nargs == argparse.PARSER]
    return action.choices


def _counts(action):
    """How many values it accepts, where 2 stands for several."""
    return {None: [1], "?": [0, 1], "*": [0, 1, 2], "+": [1, 2]}.get(action.nargs, [action.nargs])


def _describe(command, parser):
    positionals = [each for each in parser._actions if not each.option_strings]
    for action in parser._actions:
        if action.nargs == argparse.PARSER or "--help" in action.option_strings:
            continue
        for name in action.option_strings or [f"argument {positionals.index(action) + 1}"]:
            yield from (f"{command} {name} takes {count}" for count in _counts(action))
            yield from (f"{command} {name} accepts {choice}" for choice in action.choices or ())
            if isinstance(action, argparse._AppendAction):
                yield f"{command} {name} can be repeated"
            if action.required and 0 not in _counts(action):
                yield f"{command} {name} is required"


def record():
    top = _parser()
    yield from _describe("ferrule", top)
    for name in _subcommands(top):
        yield f"ferrule {name}"
        if name not in ("fc", "cc"):  # their arguments are the compiler's
            yield from _describe(f"ferrule {name}", _subcommands(_parser(name))[name])


def broken(facts):
    now = list(record())
    gone = [fact for fact in facts if fact not in now and not fact.endswith("is required")]
    demands = [
        fact
        for fact in now
        if fact.endswith("is required")
        and fact not in facts
        and " ".join(fact.split()[:2]) in facts
    ]
    return [f"{fact}\n    no longer" for fact in gone] + [f"{new}\n    now" for new in demands]
