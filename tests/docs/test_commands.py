"""Runs each `vramcast`, `trace` and `simulate` command in the manual's ```sh blocks.

A page's commands run in order in one folder, with stand-ins for the files that a reader would have.
The lines of an ```output block must be among those that the ```sh block before it printed;
"..." stands for anything.

Three kinds would take too long or need the reader's files: a `trace run` of their own command or of
a Llama, and a run again by --verify or --retrace. They get a program that exits at once, so that
the parser and the launcher still check all of them. With --full, and on the pages that
trace an example from start to end, only the first kind does.
"""

import itertools
import re
import shlex
import shutil
from dataclasses import dataclass, field

import pytest

from fuzz import seeds
from harness import ACTIVATED, PYTHON, ROOT, SAMPLE, run
from trace_reading import read_trace, write_trace

PROGRAMS = ("vramcast", "trace", "simulate")
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
SEPARATORS = {"|", "||", "&&", ";", "(", ")", "<("}
REDIRECTIONS = {">", ">>", "<", ">&"}
ERROR = (
    "RuntimeError: CUDA out of memory. Tried to allocate 32.00 MiB (GPU 0; 8.00 GiB total capacity;"
    " 1.50 GiB already allocated; 16.00 MiB free; 1.53 GiB reserved in total by PyTorch)\n"
)


@dataclass
class Example:
    commands: list
    pasted: str  # the plain block before it, for a command that reads an error
    output: list = field(default_factory=list)


def commands_in(block):
    for line in block.replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        words = []
        for word in [*lexer, ";"]:
            if word in REDIRECTIONS and words[-1:] == ["2"]:
                words.pop()
            if word not in SEPARATORS | REDIRECTIONS:
                words.append(word)
                continue
            if words and words[0] in PROGRAMS:
                yield words[1:] if words[0] == "vramcast" else words
            words = []


def examples_of(page):
    examples, pasted = [], ERROR
    for kind, block in BLOCK.findall(page.read_text()):
        if kind == "sh":
            examples.append(Example(list(commands_in(block)), pasted))
        elif kind == "output":
            examples[-1].output += re.split(r"\n|\.\.\.", block)
        elif "out of memory" in block:
            pasted = block
    return [one for one in examples if one.commands]


PAGES = [
    one
    for one in [ROOT / "README.md", ROOT / "traces/README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if examples_of(one)
]
# These trace whole examples, and quote what runs again print, so they are long tests.
TASKS = [ROOT / f"docs/tasks/{name}.md" for name in ("vision", "fine-tune", "cluster")]


class Reader:
    """Follows one page."""

    def __init__(self, folder, is_full):
        self.folder, self.is_full = folder, is_full
        self.has_program = True
        for name in ("traces", "examples"):
            if (ROOT / name).is_dir():
                shutil.copytree(ROOT / name, folder / name)
        (folder / "tests").symlink_to(ROOT / "tests")
        shutil.copy(SAMPLE, folder)

    def provide(self, name, pasted):
        path = self.folder / name
        if name.endswith((".log", ".txt")):
            path.write_text(pasted)
        elif path.exists():
            return
        elif name.endswith(".vtrace"):
            shutil.copy(SAMPLE, path)
        elif name.endswith(".pickle"):
            run("trace", "export", SAMPLE, "--to", "snapshot", "-o", path)
        elif name.endswith(".json.gz"):
            path.write_bytes(next(seeds.profiles()))

    def check_only(self, words):
        nothing = {"VRAMCAST_PYTHON": shutil.which("true")}
        said = run("vramcast", *words, expect=2, cwd=self.folder, env=nothing).stderr
        assert "nothing to trace" in said, f"{shlex.join(words)}: {said}"

    def check_own_command(self, words):
        """What follows on the page gets a trace of it, as far as the recipe goes."""
        at = words.index("--") + 1
        self.check_only([*words[:at], "true", *words[at:]])
        trace = read_trace(SAMPLE)
        recipe = trace.provenance.recipe
        recipe.workload, recipe.folder = b"", bytes(self.folder)
        recipe.command.extend(one.encode() for one in ["true", *words[at:]])
        for flag, value in itertools.pairwise(words[:at]):
            if flag == "--scale":
                size, _, traced = value.partition("=")
                trace.further_runs.sizes.add(name=size.encode(), value=int(traced))
        name = words[words.index("-o") + 1] if "-o" in words[:at] else "own.vtrace"
        write_trace(self.folder / name, trace)
        self.has_program = False

    def follow(self, words, pasted):
        """Returns what was printed."""
        words = [PYTHON if re.fullmatch(r"(~.*/)?python", one) else one for one in words]
        if words == ["diagnose"]:
            words.append("piped.log")
        for before, word in itertools.pairwise(words):
            if before != "-o":
                self.provide(word, pasted)
        command = words[words.index("--") + 1 :] if "--" in words else []
        runs_again = bool({"--verify", "--retrace"} & set(words))
        is_slow = runs_again or (words[1:2] == ["run"] and "llama" in words[2])
        if command and not any(one.startswith(("tests/", "examples/")) for one in command):
            self.check_own_command(words)
        elif is_slow and not (self.is_full and self.has_program):
            self.check_only(words)
        else:
            return run("vramcast", *words, expect=(0, 1), cwd=self.folder, env=ACTIVATED).stdout
        return ""


def flowed(text):
    return " ".join(text.split())


def follow_page(page, reader):
    for example in examples_of(page):
        printed = flowed("".join(reader.follow(one, example.pasted) for one in example.commands))
        for line in example.output:
            assert flowed(line) in printed


@pytest.mark.parametrize(
    "page", [one for one in PAGES if one not in TASKS], ids=lambda page: str(page.relative_to(ROOT))
)
def test_the_commands_on_a_page_work(page, tmp_path, full):
    follow_page(page, Reader(tmp_path, full))


@pytest.mark.parametrize("page", TASKS, ids=lambda page: page.stem)
def test_a_task_gives_the_answers_that_it_quotes(page, tmp_path):
    follow_page(page, Reader(tmp_path, is_full=True))


def test_commands_are_found_in_pipes_and_past_comments():
    block = "python a.py 2>&1 | vramcast diagnose  # trace it\nsimulate --bs 8 \\\n --json >out\nls"
    assert list(commands_in(block)) == [["diagnose"], ["simulate", "--bs", "8", "--json"]]
    assert ROOT / "README.md" in PAGES
