import random

import pytest

from harness import SAMPLE, refusal, run, sweep
from trace_reading import HEADER, MAGIC, read_trace, write_trace

DAMAGE = {
    "is empty": lambda _: b"",
    "not a vramcast trace": lambda _: b"loss,accuracy\n0.3,0.9\n",
    "cut off in its header": lambda data: data[:14],
    "cut off or damaged": lambda data: data[: len(data) // 2],
    "newer than this vramcast": lambda data: MAGIC + b"\x02" + data[len(MAGIC) + 1 :],
    "is damaged at byte": lambda data: data[:5000] + bytes([data[5000] ^ 1]) + data[5001:],
    "copied as text": lambda data: data.replace(b"\r\n", b"\n"),
}


@pytest.mark.parametrize("cause", DAMAGE)
@pytest.mark.parametrize("command", [["simulate"], ["trace", "info"]])
def test_damaged_traces(tmp_path, command, cause):
    path = tmp_path / "bad.vtrace"
    path.write_bytes(DAMAGE[cause](SAMPLE.read_bytes()))
    message = refusal(*command, path)
    assert cause in message
    assert "bad.vtrace" in message


def test_a_trace_cut_between_chunks_is_noticed(tmp_path):
    data = SAMPLE.read_bytes()
    first_chunk = int.from_bytes(data[HEADER.size : HEADER.size + 4], "little")
    (tmp_path / "cut.vtrace").write_bytes(data[: HEADER.size + 4 + first_chunk])
    assert "cut off" in refusal("simulate", tmp_path / "cut.vtrace")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--bs", "0"], "--bs must be a whole number from 1"),
        (["--bs", "-4"], "--bs"),
        (["--bs", "8,x"], "not 'x'"),
        (["--bs", "1.5"], "not '1.5'"),
        (["--bs", "99999999999999999999"], "to 16777216"),
        (["--gpu", "2080t"], "unknown GPU '2080t'; the nearest are 2080ti"),
        (["--gpu", "a100"], "ambiguous"),
        (["--gpu", ""], "unknown GPU ''"),
        (["--memory", "24"], "needs a unit"),
        (["--memory", "0"], "more than 0"),
        (["--taken", "lots"], "--taken 'lots' is not a size"),
        (["--gpu", "all", "--bs", ",".join(map(str, range(1, 400)))], "limited to 10000"),
        (["--frobnicate"], "--frobnicate"),
        (["--one", "--two", "3"], "not expected: --one --two 3;"),
        (["--bs", "1,024"], "'1,024' could be one number or two; write 1024,"),
        (["--bs", "512,1,000"], "write 1000,"),
        (["--bs", "8,192"], "write 8192,"),
        (["--memory", "24,576MiB"], "write 24576MiB,"),
    ],
)
def test_bad_flags_of_simulate(arguments, cause):
    assert cause in refusal("simulate", SAMPLE, *arguments)


def test_a_list_is_not_taken_for_thousands(tmp_path):
    results = sweep(SAMPLE, "--bs", "1,128,256", "--bs", "8, 192", env={"VRAMCAST_CUDNN": "/none"})
    assert [one["batch"] for one in results] == [1, 128, 256, 8, 192]
    grid = ("report", SAMPLE, "--grid-bs", "2,048")
    assert "write 2048," in refusal("vramcast", *grid, cwd=tmp_path)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "name either a workload or a command"),
        (["yolov3"], "add --bs"),
        (["yolov3", "--bs", "0"], "--bs must be"),
        (["yolov3", "--bs", "2", "--gpu", "rtx 9999"], "unknown GPU"),
        (["yolov3", "--bs", "2", "--amp", "fp8"], "fp16, bf16 or off"),
        (["yolov3", "--bs", "2", "--optimizer", "lion"], "sgd, sgd-momentum"),
        (["yolov3", "--bs", "2", "--steps", "all"], "no end of its own"),
        (["yolov3", "--bs", "2", "-o", "missing/x.vtrace"], "No such file"),
        (["yolov3", "--bs", "2", "-o", "."], "not a file"),
        (["yolov3", "--bs", "2", "-o", "notes.txt"], "is not a trace, so it is left alone"),
        (["yolov3", "--bs", "2", "--world", "0"], "--world must be"),
        (["yolov3", "--bs", "2", "--devices", "17"], "from 1 to 16"),
        (["yolov3", "--bs", "2", "--parallel", "fsdp"], "add --world"),
        (["--host-memory", "8", "--", "true"], "--host-memory"),
        (["python", "train.py"], "a command goes after --"),
        (["--size", "64", "--", "true"], "for built-in workloads"),
        (["--bs", "8", "--accumulate", "2", "--", "true"], "one part through {bs}"),
        (["--", "echo", "{bs}"], "add --bs"),
        (["--", "no-such-program"], "cannot run 'no-such-program'"),
        (["--", "true"], "without using CUDA"),
    ],
)
def test_bad_flags_of_trace_run(tmp_path, arguments, cause):
    (tmp_path / "notes.txt").write_text("mine")
    assert cause in refusal("trace", "run", *arguments, cwd=tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("notes.txt", "mine")]


def test_missing_traces(tmp_path):
    assert "no .vtrace file" in refusal("simulate", cwd=tmp_path)
    assert "No such file" in refusal("simulate", tmp_path / "gone.vtrace")
    assert "Is a directory" in refusal("simulate", tmp_path)


def corrupt(message, generator):
    """Sets one number somewhere within the message to something extreme."""
    fields = message.ListFields()
    if not fields:
        return
    field, value = generator.choice(fields)
    if field.message_type is not None:
        if not field.message_type.GetOptions().map_entry:
            corrupt(generator.choice(value) if field.is_repeated else value, generator)
    elif field.type in (field.TYPE_INT32, field.TYPE_UINT32, field.TYPE_INT64, field.TYPE_SINT64):
        wide = field.type in (field.TYPE_INT64, field.TYPE_SINT64)
        number = generator.choice(
            [0, 1, 2, 40, 2**31 - 1, *([2**40, 2**63 - 1, -1] if wide else [])]
        )
        if field.is_repeated:
            value[generator.randrange(len(value))] = number
        else:
            setattr(message, field.name, number)


def test_well_formed_files_with_wrong_numbers_are_answered_or_refused(tmp_path):
    generator = random.Random(0)
    original = read_trace(SAMPLE)
    env = {"VRAMCAST_CUDNN": "/nowhere"}
    codes = set()
    for _ in range(100):
        trace = type(original).FromString(original.SerializeToString())
        for _ in range(generator.choice([1, 3, 10])):
            corrupt(trace, generator)
        write_trace(tmp_path / "fuzzed.vtrace", trace)
        arguments = [tmp_path / "fuzzed.vtrace", "--gpu", "t4", "--bs", 40]
        codes.add(run("simulate", *arguments, expect=(0, 1, 2), env=env).returncode)
    assert {1, 2} <= codes
