"""Figures and causes from error messages, however they were pasted."""

import json
import random
import socket
import subprocess
import textwrap

import pytest

from harness import BIN, DATA, GIB, MIB, needs_data, refusal

FIGURES = [f"{name}_bytes" for name in ("requested", "total", "allocated", "reserved", "free")]


def diagnose(log, *flags, expect=0):
    data = log if isinstance(log, bytes) else log.encode()
    command = [BIN / "vramcast", "diagnose", *flags]
    result = subprocess.run(command, input=data, capture_output=True, timeout=120)
    assert result.returncode == expect, result.stderr
    return (result.stderr if expect else result.stdout).decode()


def errors(log):
    return json.loads(diagnose(log, "--json"))["errors"]


def figures(error):
    return [error[name] for name in FIGURES]


def causes(error):
    return [cause["id"] for cause in error["causes"]]


def size(gib):
    return f"{gib:.2f} GiB" if gib >= 1 else f"{gib * 1024:.2f} MiB"


def old(requested, total, allocated, free, last):
    return (
        f"RuntimeError: CUDA out of memory. Tried to allocate {size(requested)} (GPU 0; "
        f"{size(total)} total capacity; {size(allocated)} already allocated; "
        f"{size(free)} free; {last})"
    )


def new(requested, total, allocated, unused, free, middle="", pools=""):
    return (
        f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {size(requested)}. "
        f"GPU 1 has a total capacity of {size(total)} of which {size(free)} is free. {middle}"
        f"Of the allocated memory {size(allocated)} is allocated by PyTorch, {pools}"
        f"and {size(unused)} is reserved by PyTorch but unallocated."
    )


def own(gib):
    return f"Including non-PyTorch memory, this process has {size(gib)} memory in use. "


def process(gib):
    return f"Process 4021 has {size(gib)} memory in use. "


def frame(path, function, line):
    return (
        f'Traceback (most recent call last):\n  File "{path}", line 9, in {function}\n    {line}\n'
    )


FULL = new(0.25, 16, 15.25, 0.125, 0.125)
TAKEN = old(0.03125, 8, 1.5, 0.015625, "1.53 GiB reserved in total by PyTorch")
SPILLED = new(5, 12, 30, 1, 0)
POOLS = "with 6.00 GiB allocated in private pools (e.g., CUDA Graphs), "
ASYNC = """Allocation on device 0 would exceed allowed memory. (out of memory)
Currently allocated     : 11.00 GiB
Requested               : 2.00 GiB
Device limit            : 24.00 GiB
Free (according to CUDA): 12.50 GiB
PyTorch limit (set by user-supplied memory fraction)
                        : 12.00 GiB"""
APPLE = (
    "RuntimeError: MPS backend out of memory (MPS allocated: 16.50 GB, other allocations: "
    "256.00 MB, max allowed: 17.00 GB). Tried to allocate 512.00 MB on private pool."
)

# A message, its figures in GiB, and its first cause.
CASES = [
    (FULL, [0.25, 16, 15.25, 15.375, 0.125], "model-too-big"),
    (old(2, 12, 6, 0.5, "5.00 GiB cached"), [2, 12, 6, 11, 0.5], "fragmentation"),
    (
        old(1, 24, 11.5, 11.5, "12.00 GiB allowed; 11.75 GiB reserved in total by PyTorch"),
        [1, 24, 11.5, 11.75, 11.5],
        "memory-fraction-cap",
    ),
    (new(1, 24, 8, 0.5, 0.5, process(14) + own(9)), [1, 24, 8, 8.5, 0.5], "other-process"),
    (new(1, 24, 8, 0.5, 0.5, own(23.5)), [1, 24, 8, 8.5, 0.5], "not-torch-allocator"),
    # In a container, the one process listed is the job.
    (new(1, 24, 22.5, 0.25, 0.5, process(23.5)), [1, 24, 22.5, 22.75, 0.5], "model-too-big"),
    (new(1, 24, 22.5, 0.25, 0.5, pools=POOLS), [1, 24, 22.5, 22.75, 0.5], "cuda-graph-pool"),
    (new(130, 80, 10, 1, 68), [130, 80, 10, 11, 68], "huge-single-request"),
    (new(0.5, 24, 4, 0.25, 19), [0.5, 24, 4, 4.25, 19], "unknown"),
    (SPILLED, [5, 12, 30, 31, 0], "host-spill"),
    (ASYNC, [2, 24, 11, None, 12.5], "memory-fraction-cap"),
    (APPLE, [0.5, 17, 16.5, None, None], "model-too-big"),
    ("CUDA out of memory. Tried to allocate more than 1EB memory.", [], "huge-single-request"),
    ("Tried to allocate 17179869183.75 GiB", [], "huge-single-request"),
    ("RuntimeError: cuDNN error: CUDNN_STATUS_ALLOC_FAILED", [], "not-torch-allocator"),
    ("RuntimeError: HIP error: out of memory", [], "other-process"),
    ("FIND was unable to find an engine to execute this computation", [], "unknown"),
]
MESSAGES = [message for message, _, _ in CASES]
LOG = "\n".join(MESSAGES) + "\n"
PREFIXES = [
    "",
    "> > ",
    "[rank3]:",
    "7: ",
    "2031-04-09 17:05:{n:02} ",
    "{n} ",
    "trainer-1  | ",
    "\x1b[36m(Worker pid=88{n})\x1b[0m ERROR 04-09 17:05:{n:02} [core.py:{n}] ",
]


def rows():
    return [json.loads(line) for line in (DATA / "oom_messages.jsonl").read_text().splitlines()]


def wrapped(message, column, prefix):
    lines = message.splitlines()
    pieces = [line[at : at + column] for line in lines for at in range(0, len(line), column)]
    return "".join(prefix.format(n=n % 60) + piece + "\n" for n, piece in enumerate(pieces))


def assert_wraps_alike(messages, columns, prefix):
    def readings(log):
        return [(figures(error), causes(error)) for error in errors(log)]

    expected = readings("\n".join(messages))
    assert len(expected) == len(messages)
    log = "".join(wrapped(one, column, prefix) for column in columns for one in messages)
    assert readings(log) == expected * len(columns)


@pytest.mark.parametrize(("message", "gib", "cause"), CASES)
def test_figures_and_first_cause(message, gib, cause):
    (error,) = errors(message)
    assert figures(error) == [one and one * GIB for one in gib or [None] * 5]
    assert causes(error)[0] == cause
    assert len(causes(error)) <= 3


@needs_data
def test_public_messages():
    first = named = 0
    for row in rows():
        (error,) = errors(row["message"])
        assert figures(error) == figures(row), row["id"]
        first += causes(error)[0] == row["cause"]
        named += row["cause"] in causes(error)
        if error["decided"]:
            assert row["cause"] in causes(error)[:2], row["id"]
    assert first >= 23
    assert named >= 31


@pytest.mark.parametrize("prefix", PREFIXES)
def test_wrapped_at_any_column(prefix, full):
    columns = range(1, 200) if full else [1, *random.Random(prefix).sample(range(2, 140), 12)]
    assert_wraps_alike(MESSAGES, columns, prefix)


@needs_data
@pytest.mark.parametrize("prefix", PREFIXES)
def test_public_messages_wrapped(prefix, full):
    columns = range(20, 200) if full else random.Random(prefix).sample(range(20, 140), 4)
    messages = [row["message"].replace("\\\n", "") for row in rows()]
    assert_wraps_alike(messages, columns, prefix)


BAR = " 12%|█▏        | 3/25 [00:02<00:15,  1.41it/s]"
PASTED = {
    "crlf": wrapped(LOG, 50, "").replace("\n", "\r\n"),
    "fenced": f"I get CUDA out of memory:\n```text\n{LOG}```\nWhy?",
    "no-break-spaces": LOG.replace(" ", "\N{NO-BREAK SPACE}"),
    "colours": LOG.replace(" GiB", "\x1b[0m \x1b[1;31mGiB\x1b[0m"),
    "spelled-colours": LOG.replace(" GiB", "\\x1b[0m GiB"),
    "bold": LOG.replace(" GiB", " **GiB**"),
    "bars-beside": "".join(f"\r{BAR}{one}\r{BAR}\n" for one in MESSAGES),
    "bars-between": wrapped(LOG, 70, "").replace("\n", f"\n{BAR}\r"),
    "boxed": "".join(f"│ {line:60} │\n" for one in MESSAGES for line in textwrap.wrap(one, 60)),
    "json": json.dumps({"log": LOG}),
    "one-line": LOG.replace("\n", " "),
    **{name: LOG.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")},
    "utf-16-cut": LOG.encode("utf-16")[:-1],
    "not-text": b"\xff\x00\xc3\n" + LOG.encode(),
}


@pytest.mark.parametrize("form", PASTED)
def test_pasted_forms(form):
    assert errors(PASTED[form]) == errors(LOG)


def test_taken_card_is_answered_first():
    lines = diagnose(TAKEN).splitlines()
    assert "something else took 6.45 GiB" in lines[0]
    assert "TensorFlow" in lines[0]
    assert lines[1].startswith("A smaller batch cannot help")
    assert lines[2].startswith("PyTorch's fragmentation hint cannot help")
    assert "do not decide" in lines[3]
    assert lines[-1].startswith("Next: ")


def test_hint_helps_only_if_the_request_would_fit():
    (fits,) = errors(new(6, 24, 12, 9, 2.5))
    (too_large,) = errors(new(13, 24, 12, 9, 2.5))
    assert fits["fragmentation_hint_helps"] is True
    assert too_large["fragmentation_hint_helps"] is False
    assert "fragmentation" not in causes(too_large)


@pytest.mark.parametrize(
    ("before", "message", "cause"),
    [
        ("I tensorflow/core/gpu_device.cc:1] Created device\n", TAKEN, "not-torch-allocator"),
        ("epoch 6 loss 0.31\n", FULL, "leak-across-steps"),
        ("epoch 6 loss 0.31\n", new(3, 16, 13, 0.25, 2), "data-dependent"),
        ("epoch 6 loss 0.31\n", CASES[1][0], "fragmentation"),
        ("Namespace(epoch=90, step=500)\nepoch 0 step 1 loss 2.3\n", FULL, "model-too-big"),
        ("100%|████| 500/500 [00:09<00:00, 51.2it/s]\n", FULL, "model-too-big"),
        (frame("loss.py", "build_targets", "cost = box_iou(a, b)"), SPILLED, "data-dependent"),
        (frame("torch/cuda/graphs.py", "capture_end", "pass"), FULL, "cuda-graph-pool"),
    ],
)
def test_context(before, message, cause):
    (error,) = errors(before + message)
    assert causes(error)[0] == cause


def test_no_batch_helps_while_loading_weights():
    (error,) = errors(frame("module.py", "_apply", "module._apply(fn)") + FULL)
    assert error["smaller_batch_helps"] is False
    assert "leak-across-steps" not in causes(error)


def test_cut_message_borrows_no_figures():
    cut, whole = errors(f"CUDA out of memory. Tried to allocate 3.00 GiB.\n{FULL}")
    assert figures(cut) == [3 * GIB, None, None, None, None]
    assert not cut["decided"]
    assert whole == errors(FULL)[0]


def test_repeats_are_folded_in_text_only():
    log = "\n".join([FULL, TAKEN, FULL])
    assert len(errors(log)) == 3
    assert diagnose(log).startswith("Error 1 of 2. Seen 2 times. ")


def test_host_memory_is_not_blamed_on_the_card():
    text = diagnose("DefaultCPUAllocator: not enough memory: you tried to allocate 4096 bytes.")
    assert "the host's memory ran out" in text.splitlines()[0]


def test_file_dash_and_socket(tmp_path):
    path = tmp_path / "error.txt"
    path.write_text(FULL)
    expected = diagnose(FULL)
    assert diagnose("", path) == diagnose(FULL, "-") == expected
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(FULL.encode())
        ours.shutdown(socket.SHUT_WR)
        command = [BIN / "vramcast", "diagnose"]
        assert subprocess.check_output(command, stdin=theirs, text=True, timeout=60) == expected


def test_bad_input(tmp_path):
    assert "is empty" in diagnose(" \n", expect=2)
    assert "no out-of-memory error" in diagnose("We tried to allocate a GPU.", expect=2)
    assert "no out-of-memory error" in diagnose(random.Random(0).randbytes(50_000), expect=2)
    assert "cannot open" in refusal("vramcast", "diagnose", tmp_path / "absent")
    assert "directory" in refusal("vramcast", "diagnose", tmp_path)
    with (tmp_path / "large").open("wb") as large:
        large.truncate(128 * MIB + 1)
    for path in (tmp_path / "large", "/dev/zero"):
        assert "limit of 128.00 MiB" in refusal("vramcast", "diagnose", path)


@pytest.mark.parametrize("filler", ["loss 0.25 at rate 3e-4\n", "c\n", "\n", "9", "\x1b[", "> "])
def test_long_log(filler):
    padding = filler * 150_000
    assert errors(f"{padding}\n{FULL}\n{padding}") == errors(FULL)


def test_error_limit_is_reported():
    answer = json.loads(diagnose("CUDA error: out of memory\n" * 10_001, "--json"))
    assert len(answer["errors"]) == 10_000
    assert answer["more_errors"]
