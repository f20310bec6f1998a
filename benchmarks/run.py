"""Measures Ferrule beside libtorch, ONNX Runtime and OpenVINO: see docs/performance.md."""

from __future__ import annotations

import argparse
import importlib
import importlib.metadata
import importlib.util
import pkgutil
import platform
import re
import sys
from pathlib import Path

import sections
from harness.documents import Documents
from harness.products import FOLDER, ROOT
from harness.settings import Settings
from harness.workloads import WORKLOADS

SECTIONS = [module.name for module in pkgutil.iter_modules(sections.__path__)]


def parse_arguments() -> argparse.Namespace:
    names = [workload.name for workload in WORKLOADS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-s", "--sections", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("-w", "--workloads", nargs="+", choices=names, default=names)
    parser.add_argument("-b", "--batches", nargs="+", type=int, default=[], help="only these")
    parser.add_argument("-o", "--operators", default="", help="only those that match this pattern")
    parser.add_argument("-r", "--rounds", type=int, default=15, help="turns of each contender")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--prepare", action="store_true", help="only build, and measure nothing")
    mode.add_argument("--quick", action="store_true", help="only check that all runs and agrees")
    mode.add_argument("--docs", action="store_true", help="rewrite these sections' figures")
    arguments = parser.parse_args()
    if arguments.docs and (
        arguments.workloads != names or arguments.batches or arguments.operators
    ):
        parser.error(
            "--docs needs all workloads, batches and operators, or its tables would lose rows"
        )
    return arguments


def describe_machine() -> str:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    packages = filter(importlib.util.find_spec, ("ferrule", "torch", "onnxruntime", "openvino"))
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages)
    return f"Measured on {cpu[1] if cpu else platform.machine()}, with {versions}.\n"


def main() -> None:
    arguments = parse_arguments()
    documents = Documents(ROOT)
    if arguments.docs:
        documents.require_places(arguments.sections)
    chosen = [workload for workload in WORKLOADS if workload.name in arguments.workloads]
    for workload in chosen:
        if not workload.is_available():
            print(f"Leaving out {workload.name}: no {workload.torchscript()}", file=sys.stderr)
    settings = Settings(
        workloads=tuple(workload for workload in chosen if workload.is_available()),
        rounds=1 if arguments.quick else arguments.rounds,
        quick=arguments.quick,
        figures=documents.page.parent if arguments.docs else FOLDER,
        only_batches=tuple(arguments.batches),
        only_operators=arguments.operators,
    )
    modules = {name: importlib.import_module(f"sections.{name}") for name in arguments.sections}
    for module in modules.values():
        module.prepare(settings)
    if arguments.prepare:
        return
    machine = describe_machine()
    print(machine)
    if arguments.docs and set(modules) == set(SECTIONS):
        documents.write_machine(machine)
    for name, module in modules.items():
        report = module.measure(settings)
        if text := report.markdown(goals=True):
            print(f"## {name}\n\n{module.__doc__}\n\n{text}", flush=True)
            if arguments.docs:
                documents.write(name, report, machine)


if __name__ == "__main__":
    main()
