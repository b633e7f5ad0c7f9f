"""torch.profiler traces, as `trace info` and `trace events` show them."""

import collections
import gzip
import json
import random
import re
import typing

import pytest

from harness import DATA, info, peaks, printed, recordings, refusal, run

EPOCH = 1_700_000_000_000_000  # microseconds


class Line(typing.NamedTuple):
    kind: str
    text: str
    within: tuple[str, ...]  # the operators that are open on its thread
    clock: int


def read(path):
    lines, thread, clock = [], "0", 0
    open_operators = collections.defaultdict(list)
    for line in run("trace", "events", path).stdout.splitlines():
        kind, _, text = line.partition(" ")
        if kind == "thread":
            thread = text
        elif kind == "clock":
            assert int(text) >= clock
            clock = int(text)
        elif kind == "operator-end":
            open_operators[thread].pop()
        else:
            lines.append(Line(kind, text, tuple(open_operators[thread]), clock))
        if kind == "operator":
            open_operators[thread].append(re.sub(r"( \w+\[[\d,]*\])+$", "", text))
    assert not any(open_operators.values())
    return lines


def texts(lines, *kinds):
    return [line.text for line in lines if line.kind in kinds]


def totals(lines):
    """The bytes alive at the start, and after each change."""
    live = [0]
    for line in lines:
        if line.kind in ("allocate", "free"):
            change = int(line.text.split()[0]) * (1 if line.kind == "allocate" else -1)
            if re.search(" (starting|unitemized)", line.text):
                (start,) = live
                live = [start + change]
            else:
                live.append(live[-1] + change)
    return live


def span(name, begin, end, category="cpu_op", thread=1, args=None):
    place = {"pid": 9, "tid": thread, "ts": EPOCH + begin, "dur": end - begin}
    return {"ph": "X", "cat": category, "name": name, **place, "args": args or {}}


def kernel(name, begin, end, **args):
    return span(name, begin, end, "kernel", 7, {"device": 0, "stream": 7, **args})


def memory(time, size, address=None, total=None, name="[memory]", device=0, device_type=1):
    args = {"Device Type": device_type, "Device Id": device, "Bytes": size}
    if total is not None:
        args |= {"Addr": address, "Total Allocated": total, "Total Reserved": 2 * total}
    return {"ph": "i", "name": name, "pid": 9, "tid": 1, "ts": EPOCH + time, "args": args}


def document(*events, **header):
    return json.dumps({"schemaVersion": 1, **header, "traceEvents": events}).encode()


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "profile.json"
        path.write_bytes(content)
        return path

    return save


def check_launches(events, lines):
    """Kernels are in the operators that Kineto itself links them to."""

    def external_id(event):
        return event["args"].get("External id", event["args"].get("external id"))

    def of(*categories):
        return [event for event in events if event.get("cat") in categories]

    names = {external_id(one): one["name"] for one in of("cpu_op", "Operator")}
    work = of("kernel", "gpu_memcpy", "gpu_memset", "Kernel", "Memcpy", "Memset")
    label = "{} ns={}".format
    labels = [label(one["name"], round(one["dur"] * 1000)) for one in work]
    assert sorted(texts(lines, "kernel")) == sorted(labels)
    linked = collections.Counter(
        (text, names[external_id(one)])
        for text, one in zip(labels, work, strict=True)
        if external_id(one) in names and external_id(one) != one["args"]["correlation"]
    )
    annotations = {one["name"] for one in of("user_annotation")}
    placed = collections.Counter(
        (line.text, next((name for name in line.within[::-1] if name not in annotations), None))
        for line in lines
        if line.kind == "kernel"
    )
    assert not linked - placed


@pytest.mark.parametrize("row", recordings("kineto"))
def test_a_profile_from_a_real_gpu_is_read_in_full(row):
    path = DATA / row["file"]
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    lines = read(path)

    operators = [e for e in events if e.get("cat") in ("cpu_op", "user_annotation", "Operator")]
    assert len(texts(lines, "operator")) == len(operators)
    steps = [one for one in operators if one["name"].startswith("Optimizer.step#")]
    assert bool(texts(lines, "step-end")) == bool(steps)
    check_launches(events, lines)

    reports = [e for e in events if e["name"] == "[memory]" and e["args"]["Device Type"] == 1]
    reports = [one["args"] for one in sorted(reports, key=lambda one: one["ts"])]
    live = totals(lines)
    assert len(live) - 1 == len(reports) == int(re.search(r"memory:(\d+)", row["actions"])[1])
    if row["peak_allocated_bytes"]:
        assert live[0] == int(re.search(r"\d+", row["starts_empty"])[0])
        assert live[1:] == [report["Total Allocated"] for report in reports]
        assert peaks(info(path)) == (
            int(row["peak_allocated_bytes"]),
            int(row["peak_reserved_bytes"]),
        )
    is_old = bool(reports) and "Addr" not in reports[0]
    assert ["before it began" in text for text in texts(lines, "notice")] == [True] * is_old


def test_a_fresh_profile_agrees_with_the_program_that_made_it(script):
    program = script("""
        model = nn.Sequential(nn.Linear(512, 1024), nn.ReLU(), nn.Linear(1024, 10)).cuda()
        optimizer = torch.optim.Adam(model.parameters())
        def step():
            optimizer.zero_grad()
            model(torch.randn(64, 512, device="cuda")).sum().backward()
            optimizer.step()
        step()
        torch.cuda.reset_peak_memory_stats()
        start = torch.cuda.memory_allocated()
        options = dict(profile_memory=True, record_shapes=True, with_stack=True)
        with torch.profiler.profile(**options) as profile:
            step()
            step()
            try:
                torch.empty(1 << 40, device="cuda")
            except torch.OutOfMemoryError:
                pass
        profile.export_chrome_trace("profile.json")
        cuda = torch.cuda
        peaks = cuda.max_memory_allocated(), cuda.max_memory_reserved()
        print(json.dumps([start, cuda.memory_allocated(), *peaks]))
    """)
    start, end, allocated, reserved = printed(
        program.run("--enforce", "--steps", "all", "--keep", ".", expect=3)
    )
    path = program.folder / "profile.json"
    lines, summary = read(path), info(path)

    live = totals(lines)
    assert (live[0], live[-1], max(live)) == (start, end, allocated)
    assert peaks(summary) == (allocated, reserved)
    assert (summary["gpu"], summary["ending"]) == ("a100-40gb", "out-of-memory")
    step = ["forward", "backward", "optimizer"]
    assert texts(lines, "phase", "step-end")[:9] == [*step, "1", "input", *step, "2"]
    assert "aten::addmm Float[1024] Float[64,512] Float[512,1024]" in texts(lines, "operator")
    assert texts(lines, "module")[:3] == ["Sequential", "Linear_0 (Linear)", "ReLU_0 (ReLU)"]
    assert re.fullmatch(rf"{4 << 40} .* at .*train.py:\d+", *texts(lines, "failed-allocation"))
    assert texts(lines, "notice") == []


SHAPES = {"Input Dims": [[2, 3], [], [[4], [5]]], "Input type": ["c10::Half", "", "TensorList"]}
SMALL = [
    span("aten::add", 0, 10, args=SHAPES),
    span("cudaLaunchKernel", 4, 6, "cuda_runtime", args={"correlation": 5}),
    kernel("add", 50, 52, correlation=5),
    memory(2, 512, 4096, 512),
]
FORMS = {
    "object": document(*SMALL),
    "array": json.dumps(SMALL, separators=(",", ":")).encode(),
    "windows": b"\xef\xbb\xbf" + json.dumps(SMALL, indent=2).replace("\n", "\r\n").encode(),
    "doubles": json.dumps(json.loads(document(*SMALL), parse_int=float)).encode(),
    "gzip": gzip.compress(document(*SMALL)),
    "reversed": json.dumps(SMALL[::-1], sort_keys=True).encode(),
    "long header": document(*SMALL, notes=["\\" * 99_999] * 9),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_events(saved, form):
    assert [tuple(line) for line in read(saved(FORMS[form]))][1:] == [
        ("operator", "aten::add Half[2,3] Tensor[4] Tensor[5]", (), 0),
        ("allocate", "512 stream=0 pool=0 device=0 address=0x1000", ("aten::add",), 2000),
        ("kernel", "add ns=2000", ("aten::add",), 5000),
    ]


@pytest.mark.parametrize(
    ("good", "bad", "name"),
    [
        (b"NAME", rb"C:\users\new", r"C:\users\new"),
        (b"NAME", rb"net\train.py(3): f", r"net\train.py(3): f"),
        (b"NAME", b'{"a": "b", "c": 1}', '{"a": "b", "c": 1}'),
        (b"NAME", b"a\x01\xff\xc3\xa9", "a\\x01\ufffd\u00e9"),
        (b"NAME", rb"\ud800", r"\ud800"),
        (b"{}}]", b"{}},\n]", "NAME"),
        (b"{}", b'{"a": 1, }', "NAME"),
        (b"{}", b'{"a": -inf}', "NAME"),
        (b"{}", b'{"a": NaN}', "NAME"),
        (b"{}", b'{"a": , "b": 1}', "NAME"),
    ],
)
def test_what_is_not_quite_json_is_mended_and_counted(saved, good, bad, name):
    lines = read(saved(document(span("NAME", 0, 1)).replace(good, bad)))
    assert texts(lines, "operator") == [name]
    assert texts(lines, "notice") == ["1 places where the profile is not valid JSON were mended"]


def test_proper_escapes_are_not_mended(saved):
    name = 'C:\\net\\train.py(3): "\u00e9\U0001f600"'
    assert texts(read(saved(document(span(name, 0, 1)))), "operator", "notice") == [name]


def test_nanoseconds_survive_a_time_since_1970(saved):
    content = document(span("a", 0, 1), span("b", 7, 8))
    content = content.replace(b"%d" % (EPOCH + 7), b"%d.003" % (EPOCH + 7))
    assert read(saved(content))[-1].clock == 7003


def test_the_profiler_before_kineto(saved):
    host, gpu = {"pid": "CPU functions", "tid": 1}, {"pid": "CUDA functions", "tid": 0}
    arrow = {"name": "add", "cat": "cpu_to_cuda", "id": 0}
    events = [
        {"name": "add", "ph": "X", "ts": 10.5, "dur": 4.25, **host},
        {"ph": "s", "ts": 10.5, **host, **arrow},
        {"ph": "f", "ts": 90, **gpu, **arrow},
        {"name": "add", "ph": "X", "ts": 90, "dur": 1.5e-1, **gpu},
    ]
    assert read(saved(json.dumps(events).encode()))[-1] == ("kernel", "add ns=150", ("add",), 0)


def test_kernels_find_their_operators(saved):
    events = [
        span("outer", 0, 20, args={"External id": 100}),
        span("inner", 0, 12, args={"External id": 101}),
        span("other thread", 0, 20, thread=2),
        span("cudaGraphLaunch", 3, 5, "cuda_runtime", args={"correlation": 1}),
        kernel("second", 32, 33, correlation=1),
        kernel("first", 30, 31, correlation=1),
        kernel("linked", 40, 41, correlation=2, **{"External id": 100}),
        kernel("unknown", 19, 20, correlation=3),
    ]
    kernels = [line for line in read(saved(document(*events))) if line.kind == "kernel"]
    assert [(line.text.split()[0], line.within) for line in kernels] == [
        ("first", ("outer", "inner")),
        ("second", ("outer", "inner")),
        ("linked", ("outer",)),
        ("unknown", ()),
    ]


def test_of_two_overlapping_calls_the_one_that_loses_less_gives_in(saved):
    events = [span("enter", 0, 3), span("scope", 2, 50), span("a", 10, 20), span("b", 40, 51)]
    lines = read(saved(document(*events)))
    within = {line.text: line.within for line in lines if line.kind == "operator"}
    assert within == {"enter": (), "scope": (), "a": ("scope",), "b": ("scope",)}
    assert texts(lines, "notice") == ["2 overlapping calls were shortened to nest"]


def test_phases_of_accumulation_inside_a_wrapped_optimizer(saved):
    events = [span("Optimizer.step#Outer.step", 0, 99), span("Optimizer.step#SGD.step", 1, 98)]
    for number, start in enumerate((10, 30)):
        sequence = {"Sequence number": number}
        events.append(span("aten::mul", start, start + 2, args=sequence))
        events.append(span("MulBackward0", start + 5, start + 7, thread=2, args=sequence))
    lines = read(saved(document(*events, span("aten::add_", 60, 61))))
    passes = ["forward", "backward"] * 2
    assert texts(lines, "phase", "step-end") == ["optimizer", *passes, "optimizer", "1", "input"]


def test_an_allocation_has_the_call_stack_of_its_operator(saved):
    stack = "/lib/torch/nn/linear.py(9): forward;net.py(20): head;train.py(7): <module>"
    events = [span("aten::mm", 0, 9, args={"Call stack": stack}), memory(1, 512, 4096, 512)]
    assert texts(read(saved(document(*events))), "allocate")[0].endswith(" at net.py:20")


def test_frees_without_addresses_are_matched_by_size(saved):
    sizes = [512, -2048, 1024, -512, -512]
    events = [memory(time, size) for time, size in enumerate(sizes)]
    path = saved(document(*events, memory(9, 4, device=-1, device_type=0)))
    lines = read(path)
    assert totals(lines) == [2560, 3072, 1024, 2048, 1536, 1024]
    assert "before it began" in texts(lines, "notice")[0]
    assert peaks(info(path)) == (None, None)


def test_threads_that_report_in_one_microsecond_are_ordered_by_their_totals(saved):
    events = [memory(0, 512, 512, 512), memory(1, -512, 512, 1024), memory(1, 1024, 4096, 1536)]
    lines = read(saved(document(*events)))
    assert (totals(lines), texts(lines, "notice")) == ([0, 512, 1536, 1024], [])


GAPS = {
    "an allocation": (
        [(512, 1, 512), (512, 2, 3072), (-2048, 3, 1024)],
        [0, 512, 2560, 3072, 1024],
    ),
    "a free": ([(1024, 1, 1024), (512, 2, 512)], [0, 1024, 0, 512]),
    "a free of an old block": ([(512, 1, 4608), (-512, 1, 3072)], [4096, 4608, 3584, 3072]),
    "a free before reuse": ([(512, 1, 512), (1024, 1, 1024)], [0, 512, 0, 1024]),
}


@pytest.mark.parametrize("missing", GAPS)
def test_a_missing_event_is_worked_out_from_the_totals(saved, missing):
    reports, expected = GAPS[missing]
    events = [memory(t, size, slot << 16, total) for t, (size, slot, total) in enumerate(reports)]
    lines = read(saved(document(*events)))
    assert totals(lines) == expected
    assert texts(lines, "notice")


@pytest.mark.parametrize("seed", range(8))
def test_many_missing_events_never_make_a_total_too_low(saved, seed):
    chance = random.Random(seed)
    live = {slot: 512 * chance.randint(1, 9) for slot in range(1, 9)}
    events = []
    for time in range(400):
        slot = chance.randint(1, 16)
        size = (
            -live.pop(slot) if slot in live else live.setdefault(slot, 512 * chance.randint(1, 9))
        )
        if time == 0 or chance.random() > 0.1:
            events.append(memory(time, size, slot << 16, sum(live.values())))
    lines = read(saved(document(*events)))

    errors = []
    for event in events:
        so_far = [line for line in lines if line.clock <= (event["ts"] - EPOCH) * 1000]
        errors.append(totals(so_far)[-1] - event["args"]["Total Allocated"])
    assert min(errors) == 0
    assert any("gaps in the memory events" in text for text in texts(lines, "notice"))


@pytest.mark.parametrize(
    ("later", "ending"), [(-512, "out-of-memory"), (1024, "program-ended")], ids=["ends", "goes on"]
)
def test_running_out_of_memory(saved, later, ending):
    failure = memory(1, 1 << 40, total=512, name="[OutOfMemory]")
    last = memory(2, later, 512 if later < 0 else 4096, 512 + later)
    path = saved(document(memory(0, 512, 512, 512), failure, last))
    assert texts(read(path), "failed-allocation")[0].startswith(f"{1 << 40} ")
    assert info(path)["ending"] == ending


@pytest.mark.parametrize(
    ("name", "gibibytes", "is_known"),
    [("Tesla T4", 14.6, True), ("Tesla T4", 7, False), ("Tesla T40", 14.6, False)],
)
def test_the_card_is_the_one_used_most_and_never_a_near_guess(saved, name, gibibytes, is_known):
    card = {"id": 1, "name": name, "totalGlobalMem": int(gibibytes * 2**30), "numSms": 40}
    events = [memory(0, 512, 512, 512), *(kernel("k", t, t + 1, device=1) for t in (1, 2))]
    header = {"cuda_runtime_version": 12040, "distributedInfo": {"world_size": 8}}
    cards = [{**card, "id": 0, "name": "Another"}, card]
    summary = info(saved(document(*events, deviceProperties=cards, **header)))
    assert summary["gpu"] == ("t4" if is_known else name)
    assert (summary["cuda"], summary["world"], summary["virtual"]) == ("12.4", 8, False)


def test_impossible_numbers_are_left_out_and_counted(saved):
    events = [
        span("late", 1 << 62, 1 << 62),
        span("unfinished", 5, 4),
        span("huge", 6, 7, args={"Input Dims": [[1 << 40, 1 << 40]], "Input type": ["float"]}),
        memory(1, -(1 << 63)),
        memory(2, 512, 512, 0),
        kernel("endless", 0, 1 << 40),
        7,
    ]
    lines = read(saved(document(*events)))
    assert texts(lines, "operator") == ["unfinished", "huge"]
    assert sum(text.startswith("1 ") for text in texts(lines, "notice")) == len(events)


def test_calls_past_the_deepest_level_are_left_out(saved):
    lines = read(saved(document(*(span("f", level, 9999 - level) for level in range(2050)))))
    assert len(texts(lines, "operator")) == 2048
    assert texts(lines, "notice") == ["2 calls that are nested too deeply were left out"]


REFUSED = {
    "other JSON": (b'{"name": "vramcast"}', "not a torch.profiler trace"),
    "no events": (b"[]", "not a torch.profiler trace"),
    "another tool's trace": (document(span("Paint", 0, 1, "blink")), "not a torch.profiler trace"),
    "a list of other things": (b"[" + b"{}," * 99_999, "not a torch.profiler trace"),
    "text": (b"[rank0]: Traceback", "not a vramcast trace"),
    "cut off": (document(*SMALL)[:-30], "cut off"),
    "a missing comma": (document(*SMALL).replace(b', "dur"', b' "dur"'), "damaged"),
    "zeros": (document(*SMALL).replace(b'"dur"', b"\0" * 5), "damaged"),
    "two profiles": (document(*SMALL) * 2, "damaged"),
    "deep": (b'{"a": ' + b"[" * 99_999, "64 levels"),
    "endless string": (b'{"a": "' + b"a" * (40 << 20), "16.00 MiB"),
    "endless space": (b'{"a": ' + b" " * (40 << 20), "16.00 MiB"),
    "a gzip bomb": (gzip.compress(b'{"a": "') + gzip.compress(b"a" * 2**20) * 999, "400 to 1"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refusals_name_the_file_and_the_cause(saved, case):
    content, cause = REFUSED[case]
    message = refusal("trace", "info", saved(content))
    assert "profile.json" in message
    assert cause in message
