"""Fails if a C++ file includes from a layer that it may not use, or Python imports in a circle.

docs/architecture.md says why the layers are as they are.
"""

import ast
import graphlib
import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# What code under each prefix may include, beside its own. The longest matching prefix applies.
CARD = "simulator/catalogue/card.h"
NCCL = "simulator/catalogue/nccl_memory.h"
PERIOD = "tracer/preload/made_up_period.h"
PAGES = "tracer/preload/untouched_pages.h"
CATALOGUE = "simulator/catalogue/"
DATA = ["base/", "proto/"]
MODEL = [*DATA, "program/"]
FACTS = [
    CATALOGUE,
    *(
        f"simulator/{one}.h"
        for one in ("change_notes", "cluster", "doubts", "rules", "scenario", "traced_gpu")
    ),
]
REPLAY = [
    *MODEL,
    *FACTS,
    *(
        f"simulator/{one}/"
        for one in ("allocator", "batch", "imported", "laws", "replay", "workspaces")
    ),
]
ANSWERS = [*MODEL, "job/", "simulator/", "engine/"]
MAY_USE = {
    "base/": [],
    "proto/": ["base/"],
    "job/": [*DATA, CATALOGUE, "simulator/allocator/allocator_settings.h"],
    "program/": DATA,
    CATALOGUE: ["base/"],
    f"{CATALOGUE}communicator_codec.h": [CATALOGUE, "proto/"],
    "simulator/allocator/": ["base/", "simulator/rules_toml.h"],
    "simulator/batch/": MODEL,
    "simulator/laws/": [*MODEL, "job/"],
    "simulator/workspaces/": MODEL,
    # An imported recording is lowered in a way of its own, so these two use each other.
    "simulator/replay/": REPLAY,
    "simulator/imported/": REPLAY,
    "simulator/timing/": [*MODEL, *FACTS, "simulator/batch/"],
    "simulator/what_if/": [
        *MODEL,
        *FACTS,
        "job/",
        "simulator/allocator/",
        "simulator/batch/",
        "simulator/workspaces/",
    ],
    # The replay knows nothing of what-ifs, which only give it another trace.
    "simulator/": MODEL,
    "engine/": [*MODEL, "job/", "simulator/", "tracer/launcher/"],
    "tracer/": [*DATA, "job/", CATALOGUE],
    "tracer/preload/": ["tracer/cudnn/"],
    "tracer/device/": ["tracer/cudnn/", "tracer/preload/", CARD, NCCL],
    "tracer/layer/": ["base/", PERIOD, PAGES],
    "tracer/layer/shortcut/": ["tracer/layer/touched_paths.h"],
    "tracer/uploads/": [],
    "tracer/watch/": ["tracer/preload/"],
    "tracer/probe/": [PERIOD, PAGES, "tracer/preload/observer.h", "tracer/recorder/recorder.h"],
    "importers/": [*DATA, CATALOGUE],
    "exporters/": [*MODEL, "simulator/"],
    "analyzer/": ANSWERS,
    "analyzer/diagnosis/": ["base/"],
    "gate/": [*ANSWERS, "analyzer/", "importers/"],
    "cli/": [*ANSWERS, "analyzer/", "exporters/", "gate/", "importers/"],
}
LIBTORCH = re.compile(r"(ATen|c10|torch)/")
# A traced command may hold secrets, so what prints or writes answers uses proto/shown_recipe.h.
VIEWS = ("analyzer/", "cli/", "exporters/", "gate/")
RAW_COMMAND = re.compile(r"(\.|->)command\(|\bcommand_for\(")
# Only the engine gives a verdict or starts a traced program.
ENGINES_OWN = re.compile(r"verdict = |\brun_(traced|ranks)\(")
# What is known of operators is in one table. Importers make operators from names.
TEST_OF_NAME = re.compile(r'op_?(\.|->)name\(\)(\.(starts_with|ends_with|find)| [!=]= ")')


def violations(path: str, text: str) -> list[str]:
    """What in one file breaks the rules."""
    layer = max((prefix for prefix in MAY_USE if path.startswith(prefix)), key=len)
    found = []
    for opening, name in re.findall(r'^\s*#\s*include\s*(["<])([^">]+)', text, re.MULTILINE):
        if opening == '"' or name.startswith(tuple(MAY_USE)):
            allowed = name.startswith((layer, *MAY_USE[layer])) and ".." not in name
            allowed &= layer != "simulator/" or not name.startswith("simulator/what_if/")
        else:
            allowed = layer == "tracer/probe/" or not LIBTORCH.match(name)
        if not allowed:
            found.append(f"{path}: {layer} may not include {name}")
    if path.startswith(VIEWS) and RAW_COMMAND.search(text):
        found.append(f"{path}: {layer} may not read a recipe's command; see proto/shown_recipe.h")
    if not path.startswith(("engine/", "tracer/launcher/")) and ENGINES_OWN.search(text):
        found.append(f"{path}: only engine/ may give a verdict or start a traced program")
    if not path.startswith(("tracer/", "importers/")) and TEST_OF_NAME.search(text):
        found.append(f"{path}: ask an operator for a trait of program/operators.h, not its name")
    return found


def import_circles(sources: dict[str, str]) -> list[str]:
    """Among modules by name. An import within a function counts too."""
    needs: dict[str, set[str]] = {name: set() for name in sources}
    for name, text in sources.items():
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import):
                needs[name].update(one.name for one in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module:
                inner = (f"{node.module}.{one.name}" for one in node.names)
                needs[name].update(one if one in sources else node.module for one in inner)
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        return [f"these import each other: {', '.join(error.args[1][1:])}"]
    return []


def main() -> int:
    """Checks every layer, and returns the exit code."""
    folders = {prefix.split("/")[0] for prefix in MAY_USE}
    files = [file for folder in sorted(folders) for file in sorted((ROOT / folder).rglob("*"))]
    found = [
        violation
        for file in files
        if file.suffix in (".h", ".cpp")
        for violation in violations(file.relative_to(ROOT).as_posix(), file.read_text())
    ]
    package = ROOT / "tracer/python"
    found += import_circles(
        {
            ".".join(file.relative_to(package).with_suffix("").parts).removesuffix(
                ".__init__"
            ): file.read_text()
            for file in package.rglob("*.py")
        }
    )
    for violation in found:
        print(violation)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
