"""vramcast.toml: what it means, and what is said of one that is wrong."""

import shutil

import pytest

from gate_suite import TRACE, Suite, reason_ids, trace_jobs
from harness import GIB, SAMPLE, run, simulate

JOB = '[[job]]\nworkload = "yolov3"\nbs = 16\ngpu = "t4"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (JOB + 'margn = "1GiB"', "5: 'margn': unknown key; the nearest is 'margin'"),
        (JOB + "batch_size = 3", "5: 'batch_size': unknown key; the nearest is 'bs'"),
        (JOB + "[[job.config]]\ncuda_graphs = true", "6: 'cuda_graphs': unknown key"),
        ("jobs = 1\n" + JOB, "1: 'jobs': unknown key; the nearest is 'job'"),
        ('gpu = "t4"\n' + JOB, "1: 'gpu': belongs under [defaults]"),
        ("format = 2\nnovelty = 1\n" + JOB, "1: 'format': format 2 is of a newer vramcast"),
        (JOB.replace("t4", "t44"), "4: 'gpu': unknown GPU 't44'"),
        ('[defaults]\ngpu = "t44"\n' + JOB, "2: 'gpu': unknown GPU"),
        ('[[defaults.config]]\namp = "x"\n' + JOB + "[[job.config]]", "2: 'amp': "),
        (JOB.replace("16", "0"), "3: 'bs': --bs must be a whole number from 1"),
        (JOB.replace("bs = 16\n", ""), "1: 'job': a workload, or a command with {bs}, needs 'bs'"),
        (JOB.replace('gpu = "t4"\n', ""), "1: 'job': names no card"),
        (JOB + 'amp = "fp8"', "5: 'amp': --amp must be fp16, bf16 or off"),
        (JOB + 'size = "big"', "5: 'size': --size must be"),
        (JOB + 'margin = "-5%"', "5: 'margin': must be from 0%"),
        (JOB + "memory-growth = 0.05", "5: 'memory-growth': must be"),
        (JOB + 'time-growth = "5"', "5: 'time-growth': must be a percentage"),
        (JOB + 'strict = "yes"', "5: 'strict': must be true or false"),
        (JOB + 'alloc-conf = "nonsense:1"', "5: 'alloc-conf': "),
        (JOB + 'command = "true"', "1: 'job': needs exactly one of"),
        (JOB + "[[job.config]]\ntimeout = 5", "6: 'timeout': belongs to the job"),
        (JOB + '[[job.config]]\nparallel = "ddp"', "5: 'config': --parallel needs"),
        (JOB + "[[job.config]]\n[[job.config]]", "6: 'config': the one at vramcast.toml:5"),
        (JOB + JOB, "5: 'job': the one at vramcast.toml:1 is also called 'yolov3'"),
        (JOB.replace("[[job]]", "[job]"), "1: 'job': must be a list of tables"),
        (JOB + "bs = 8", "5: Error while parsing"),
        (JOB + "name = 'a\tb'", "5: 'name': must have"),
        ('[[job]]\ncommand = "true"', "1: 'job': one with a 'command' needs a 'name'"),
        (
            '[[job]]\nname = "a"\ngpu = "t4"\ncommand = "true"\ncuda-graphs = "whole"',
            "5: 'cuda-graphs': --cuda-graphs is for",
        ),
        (f"[[job]]\n{TRACE}\nsteps = 5", "3: 'steps': a trace is not run again"),
        ("a." * 200_000 + "a = 1", "1: a line is limited to 1000 dots"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_fault_is_named_by_line_and_key(tmp_path, text, message):
    assert f"vramcast.toml:{message}" in Suite(tmp_path, text).refusal()


def test_files_that_hold_no_suite(tmp_path):
    assert "has no jobs" in Suite(tmp_path, "format = 1").refusal()
    assert "limit of 1.00 MiB" in Suite(tmp_path, "#" * (1 << 21)).refusal()
    assert "absent.toml" in Suite(tmp_path, "").refusal("absent.toml")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--shard 0/2", "I of --shard I/N must be a whole number from 1 to 2"),
        ("--shard 3/2", "from 1 to 2"),
        ("--shard 2", "--shard takes I/N"),
        ("--job resnt", "the nearest is 'resnet'"),
        ("--processes 0", "--processes must be"),
        ("--host-memory 1GiB", "vramcast.toml:3: 'resnet' may take 4.00 GiB"),
        ("--merge absent.toml", "no baseline absent.toml"),
    ],
)
def test_bad_flags(tmp_path, flags, message):
    assert message in Suite(tmp_path, trace_jobs("resnet")).refusal(*flags.split())


def test_each_configuration_is_what_simulate_says(tmp_path):
    suite = Suite(
        tmp_path,
        f"""
        [defaults]
        gpu = ["RTX 3090", "a100-40gb"]
        taken = "1GiB"

        [[job]]
        {TRACE}
        [[job.config]]
        bs = 4
        gpu = "2080ti"
        [[job.config]]
        [[job.config]]
        name = "lean"
        amp = "bf16"
        checkpoint = ["sqrt"]
        gpu = "a10"
        taken = "2GiB"
        """,
    )
    results = suite.jobs()["yolov3-bs16"]["results"]
    assert [one["config"] for one in results] == ["bs=4", "default", "default", "lean"]
    asked = [
        "--gpu 2080ti --bs 4 --taken 1GiB",
        "--gpu 3090 --taken 1GiB",
        "--gpu a100-40gb --taken 1GiB",
        "--gpu a10 --amp bf16 --checkpoint sqrt --taken 2GiB",
    ]
    for result, flags in zip(results, asked, strict=True):
        assert result.items() >= simulate(SAMPLE, *flags.split()).items()
    assert [one["batch"] for one in results] == [4, 16, 16, 16]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_from_windows(tmp_path, encoding):
    (tmp_path / "traces").mkdir()
    shutil.copy(SAMPLE, tmp_path / "traces/step.vtrace")
    suite = Suite(tmp_path, "[[job]]\nname = 'größe'\ntrace = 'traces\\step.vtrace'\ngpu = 'a10'\n")
    suite.run("--update")
    expected = suite.job()
    for path in (suite.path, suite.baseline):
        path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    assert suite.job() == expected
    assert expected["results"][0]["baseline"]["batch"] == 16


def test_paths_and_cards_come_from_the_suite_alone(tmp_path):
    suite = Suite(tmp_path / "ci", '[[job]]\ntrace = "step.vtrace"\ngpu = "ours"')
    shutil.copy(SAMPLE, suite.folder / "step.vtrace")
    cards = suite.folder / "cards.toml"
    cards.write_text(f'[[gpu]]\nid = "ours"\nlike = "a10"\ncapacity_bytes = {30 * GIB}')
    personal = {"VRAMCAST_CATALOGUE": str(cards)}
    assert "unknown GPU 'ours'" in suite.run(expect=2, env=personal).stderr
    suite.edit("[[job]]", 'catalogue = "cards.toml"\n[[job]]')
    run("vramcast", "check", "ci/vramcast.toml", "--update", cwd=tmp_path)
    assert suite.baseline.exists()
    assert suite.job()["results"][0]["capacity_bytes"] == 30 * GIB


def test_a_what_if_that_does_not_apply_fails_alone(tmp_path):
    configs = '[[job.config]]\nfreeze = "no.such.*"\n[[job.config]]\n'
    job = Suite(tmp_path, trace_jobs("a") + configs).job(expect=1)
    assert reason_ids(job) == ["no-answer"]
    assert "vramcast.toml:6" in job["reasons"][0]
    assert [one["passed"] for one in job["results"]] == [True]
