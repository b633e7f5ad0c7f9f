"""A run that is forked from a server does what a fresh one does, or is started afresh.

Each run here is a command of its own, given the same servers, so that what it prints can be read.
test_shared_runs.py has the commands that start servers themselves.
"""

import json
import os
import textwrap

import pytest

from harness import BIN, PYTHON, Script, files_in, fork_servers, info, printed, run
from trace_reading import events, read_trace, text

AFRESH = {"VRAMCAST_AFRESH": "1"}
IS_FORKED = "(b'vramcast-server' in open('/proc/self/cmdline', 'rb').read())"
USE_CUDA = "torch.ones(1, device='cuda')"
PARTS = 50  # enough modules for a library to be worth a server


def content(path):
    """All that a trace says. The numbering of its strings depends on the recorder's thread."""
    trace = read_trace(path)
    frames = [(text(trace, one.file), text(trace, one.function), one.line) for one in trace.frames]
    addresses = [one.address for one in events(trace, "allocate")]
    lines = run("trace", "events", path).stdout
    return lines, addresses, frames, sorted(trace.strings), trace.provenance, trace.outcome


class Site:
    """Servers, and a folder of installed libraries."""

    def __init__(self, folder, servers):
        self.packages = folder / "site-packages"
        self.packages.mkdir()
        self.variables = {"VRAMCAST_SERVERS": servers, "PYTHONPATH": str(self.packages)}

    def install(self, name, source):
        """Its IMPORTED_BY is the process that ran it."""
        (self.packages / name).mkdir()
        for part in range(PARTS):
            (self.packages / name / f"part{part}.py").touch()
        parts = ", ".join(f"part{part}" for part in range(PARTS))
        start = f"import os, sys, torch\nfrom . import {parts}\nIMPORTED_BY = os.getpid()\n"
        (self.packages / name / "__init__.py").write_text(start + textwrap.dedent(source))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with fork_servers() as servers:
        yield Site(tmp_path_factory.mktemp("site"), servers)


@pytest.fixture
def library(site, tmp_path):
    """Installs one, and gives a program that prints its VALUE and whether a server imported it."""

    def make(source, before=""):
        name = f"library{len(os.listdir(site.packages))}"
        site.install(name, source)
        program = Script(tmp_path, "")
        program.path.write_text(
            f"import json, os, sys\n{before}\nimport torch, {name}\n{USE_CUDA}\n"
            f"print(json.dumps([{name}.VALUE, {name}.IMPORTED_BY != os.getpid()]))"
        )
        return lambda *words, flags=(): program.run(*flags, arguments=words, env=site.variables)

    return make


def test_forked_runs_give_the_trace_of_a_fresh_one(script, site):
    program = script(f"""
        import random, sys, numpy, torchvision
        print(json.dumps({IS_FORKED}))
        model = torchvision.models.squeezenet1_1().cuda()
        optimizer = torch.optim.AdamW(model.parameters())
        data = torch.utils.data.TensorDataset(torch.zeros(64, 3, 64, 64))
        for (images,) in torch.utils.data.DataLoader(data, int(sys.argv[1]), True, num_workers=1):
            sizes = random.randrange(9999), numpy.random.randint(9999), torch.randint(9999, ())
            kept = [torch.empty(int(size), device="cuda") for size in sizes]
            model(images.cuda()).sum().backward()
            optimizer.step()
    """)

    def traced(batch, gpu, **variables):
        flags = ("--bs", batch, "--gpu", gpu, "--seed", 5)
        result = program.run(*flags, arguments=["{bs}"], env=site.variables | variables)
        return printed(result), content(program.trace)

    # The first is forked from PyTorch alone, and the others from torchvision too.
    first, other, again = traced(4, "t4"), traced(2, "h100"), traced(4, "t4")
    assert (first[0], other[0], again[0]) == (True, True, True)
    assert first[1] == again[1] != other[1]
    assert traced(4, "t4", **AFRESH) == (False, again[1])
    assert traced(2, "h100", **AFRESH) == (False, other[1])


@pytest.mark.parametrize(
    "workload",
    [
        "yolov3 --size 96",
        "timm:mixer_b16_224",
        "hf:gpt2",
        "hf:gpt2 --parallel fsdp --world 4",
    ],
)
def test_a_forked_workload_gives_the_trace_of_a_fresh_one(workload, tmp_path):
    def traced(env=None):
        path = tmp_path / "out.vtrace"
        run("trace", "run", *workload.split(), "--bs", 2, "--seed", 1, "-o", path, env=env)
        return content(path)

    assert traced() == traced() == traced(AFRESH)


def test_a_library_is_imported_once_and_prints_in_every_run(library):
    start = library("print('hello'); os.environ['SET_BY_LIBRARY'] = '1'; VALUE = 7")
    outputs = [start().stdout for _ in range(3)]
    assert outputs == ["hello\n[7, false]\n", "hello\n[7, true]\n", "hello\n[7, true]\n"]


IMPORTS = {
    "reads the arguments": ("VALUE = sys.argv[1]", ""),
    "parses the arguments": (
        "import argparse; p = argparse.ArgumentParser(); p.add_argument('a'); "
        "VALUE = p.parse_args().a",
        "",
    ),
    "reads a variable": ("VALUE = os.environ['WORD']", "os.environ['WORD'] = sys.argv[1]"),
    "reads a variable natively": (
        "import ctypes; get = ctypes.CDLL(None).getenv; get.restype = ctypes.c_char_p; "
        "VALUE = get(b'WORD').decode()",
        "os.environ['WORD'] = sys.argv[1]",
    ),
    "reads a file": ("VALUE = open('word').read()", "open('word', 'w').write(sys.argv[1])"),
    "asks for the folder": (
        "VALUE = os.path.basename(os.getcwd())",
        "os.mkdir(sys.argv[1]); os.chdir(sys.argv[1])",
    ),
    "calls what the program replaced": (
        "VALUE = str(torch.get_num_threads())",
        "import torch; torch.get_num_threads = lambda: sys.argv[1]",
    ),
    "needs a module that the program stubs": (
        "try:\n    from absent import VALUE\nexcept ImportError:\n    VALUE = None",
        "import types; sys.modules['absent'] = types.SimpleNamespace(VALUE=sys.argv[1])",
    ),
}


@pytest.mark.parametrize("kind", IMPORTS)
def test_an_import_that_depends_on_the_run_sees_each_run(library, kind):
    start = library(*IMPORTS[kind])
    assert [printed(start(word))[0] for word in "abc"] == ["a", "b", "c"]


def start_with(site, tmp_path, source):
    program = Script(tmp_path, "")
    program.path.write_text(textwrap.dedent(source) + f"\n{USE_CUDA}\nprint(value)")
    return lambda word: program.run(arguments=[word], env=site.variables).stdout.strip()


def test_a_setting_that_the_program_changes_reaches_a_later_import(site, tmp_path):
    site.install("settings", "WIDTH = 'default'")
    site.install("reader", "from settings import WIDTH")
    source = """
        import sys, torch, settings
        settings.WIDTH = sys.argv[1]
        from reader import WIDTH as value
    """
    start = start_with(site, tmp_path, source)
    assert [start(word) for word in "abc"] == ["a", "b", "c"]


def test_a_part_that_patches_its_library_counts_only_where_it_is_imported(site, tmp_path):
    site.install("patched", "class Block:\n    kind = 'plain'")
    (site.packages / "patched/lean.py").write_text("from . import Block\nBlock.kind = 'lean'")
    source = """
        import sys, torch, patched
        if sys.argv[1] == "lean":
            import patched.lean
        value = patched.Block.kind
    """
    words = ["lean", "lean", "plain"]
    assert list(map(start_with(site, tmp_path, source), words)) == words


def test_an_import_that_touches_cuda_sees_each_card(library):
    start = library("VALUE = torch.cuda.get_device_capability()")
    seen = [printed(start(flags=("--gpu", gpu))) for gpu in ("t4", "h100", "a100-40gb")]
    assert seen == [[[7, 5], False], [[9, 0], False], [[8, 0], False]]


@pytest.mark.parametrize(
    "source",
    [
        "import _thread, time; _thread.start_new_thread(time.sleep, (99,))",
        "kept = open(os.devnull)",
        "open('made', 'w').close()",
        "import random; random.random()",
    ],
    ids=["thread", "descriptor", "file", "random number"],
)
def test_an_import_that_a_fork_could_not_inherit_is_made_by_each_run(library, source, tmp_path):
    start = library(f"{source}\nVALUE = 1")
    assert [printed(start()) for _ in range(2)] == [[1, False]] * 2
    assert not (tmp_path / "made").exists()


def test_variables_that_are_set_before_pytorch_is_imported_count(tmp_path, site):
    program = Script(tmp_path, "")
    program.path.write_text(
        "import json, os, sys\n"
        "os.environ['OMP_NUM_THREADS'], os.environ['CUDA_VISIBLE_DEVICES'] = sys.argv[1:]\n"
        f"import torch\n{USE_CUDA}\n"
        "print(json.dumps([torch.get_num_threads(), torch.cuda.device_count()]))"
    )
    for devices in ("0,1", "0"):
        result = program.run("--devices", 2, arguments=["1", devices], env=site.variables)
        assert printed(result) == [1, len(devices.split(","))]


def test_each_run_has_its_own_files_modules_and_random_numbers(script, site):
    program = script(f"""
        import os, random, numpy, own
        found = os.path.exists("left"), hasattr(torch, "left")
        open("left", "w").close()
        torch.left = {USE_CUDA}
        numbers = random.random(), numpy.random.rand(), torch.rand(()).item()
        print(json.dumps([{IS_FORKED}, found, own.VALUE, numbers]))
    """)
    numbers = []
    for value in (1, 22):
        (program.folder / "own.py").write_text(f"VALUE = {value}")
        before = files_in(program.folder)
        *seen, drawn = printed(program.run(env=site.variables))
        assert seen == [True, [False, False], value]
        assert files_in(program.folder) == before
        numbers += drawn
    assert len(set(numbers)) == 6


def test_modules_are_listed_in_the_order_in_which_their_imports_ended(script):
    program = script(f"""
        import pickle, sys
        {USE_CUDA}
        assert pickle.loads(pickle.dumps(torch.contiguous_format)) is torch.contiguous_format
        names = [one for one in sys.modules if one in ("torch", "torch.nn", "torch.nn.init")]
        print(json.dumps([{IS_FORKED}, names]))
    """)
    assert printed(program.run()) == [True, ["torch.nn.init", "torch.nn", "torch"]]


def test_a_shell_script_gets_the_pipes_variables_and_exit_code_of_a_fork(script, site):
    program = script(f"""
        import os, sys
        {USE_CUDA}
        print(json.dumps([{IS_FORKED}, sys.stdin.read(), os.environ["RANK"], open("note").read()]))
        sys.exit(5)
    """)
    line = (
        "mkdir inner; cd inner; printf hello >note; "
        f"printf piped | RANK=3 {PYTHON} {program.path} >said; echo $? $(cat said)"
    )
    # No server can start in a folder that only the run has.
    run(
        "trace",
        "run",
        "-o",
        program.trace,
        "--",
        PYTHON,
        program.path,
        env=site.variables,
        expect=3,
    )
    command = ("trace", "run", "-o", program.trace, "--", "sh", "-c", line)
    code, _, said = run(*command, cwd=program.folder, env=site.variables).stdout.partition(" ")
    assert (code, json.loads(said)) == ("5", [True, "piped", "3", "hello"])


def test_torchrun_and_its_rank_are_both_forked(script):
    program = script(f"""
        import torch.distributed as dist
        dist.init_process_group("nccl")
        model = nn.parallel.DistributedDataParallel(nn.Linear(8, 8).cuda())
        optimizer = torch.optim.SGD(model.parameters())
        print(json.dumps([{IS_FORKED}, dist.get_world_size()]), flush=True)
        while True:
            model(torch.ones(2, 8, device="cuda")).sum().backward()
            optimizer.step()
    """)

    def traced(env=None):
        command = ("--", BIN / "torchrun", "--nproc-per-node", 4, program.path)
        result = run("trace", "run", "-o", program.trace, *command, env=env)
        return printed(result), info(program.trace)

    forked, fresh = traced(), traced(AFRESH)
    assert (forked[0], fresh[0]) == ([True, 4], [False, 4])
    assert forked[1] == fresh[1]


@pytest.mark.parametrize("flags", [("--keep", "kept"), ("--allow-uploads",)], ids=lambda x: x[0])
def test_a_run_with_real_effects_is_never_forked(script, flags):
    assert printed(script(f"{USE_CUDA}; print(json.dumps({IS_FORKED}))").run(*flags)) is False
