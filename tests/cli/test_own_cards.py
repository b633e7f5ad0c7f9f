"""Cards that a user adds or changes in a file of their own."""

import json

import pytest

from harness import GIB, MIB, SAMPLE, peaks, refusal, run, simulate

CARDS = """\
# The lab’s cards
[[gpu]]
id = "a5500"
like = "RTX 3090"
multiprocessors = 64
fp32_tflops = 27.8
bandwidth_gbs = 768

[[gpu]]
id = "RTX 2080 Ti"
capacity_bytes = 23_622_320_128
context_mib = 300

[[gpu]]
id = "bench"
name = "Bench card"
aliases = ["prototype"]
capacity_bytes = 17_179_869_184
compute_capability = 89
multiprocessors = 40
l2_bytes = 33_554_432
memory_bus_bits = 256
bandwidth_gbs = 500
fp32_tflops = 20
"""  # noqa: RUF001


@pytest.fixture
def catalogue(tmp_path):
    path = tmp_path / "cards.toml"
    path.write_text(CARDS)
    return path


def listed(*flags, **options):
    answer = json.loads(run("vramcast", "gpus", "--json", *flags, **options).stdout)
    return {gpu["gpu"]: gpu for gpu in answer["gpus"]}


def test_cards_are_added_and_changed(catalogue):
    before, after = listed(), listed("--catalogue", catalogue)
    assert [name for name in after if after[name] != before.get(name)] == [
        "2080ti",
        "a5500",
        "bench",
    ]
    assert [name for name in after if after[name]["own"]] == ["2080ti", "a5500", "bench"]
    changed = {"capacity_bytes": 22 * GIB, "context_bytes": 300 * MIB, "context_measured": True}
    assert after["2080ti"] == before["2080ti"] | changed | {"own": True}
    assert after["a5500"]["capacity_bytes"] == before["3090"]["capacity_bytes"]
    assert after["a5500"]["fp16_tflops"] == pytest.approx(71 * 27.8 / 35.58, rel=0.01)
    assert (after["bench"]["bandwidth_gbs"], after["bench"]["fp16_tflops"]) == (
        500,
        pytest.approx(40, rel=0.01),
    )


def test_they_are_simulated(catalogue):
    flags = (SAMPLE, "--catalogue", catalogue, "--gpu")
    assert simulate(SAMPLE, "--gpu", "2080ti", "--bs", 32)["verdict"] == "oom"
    assert simulate(*flags, "2080ti", "--bs", 32)["verdict"] == "fits"
    assert (
        simulate(*flags, "Prototype")["step_ms"]
        > simulate(*flags, "a5500")["step_ms"]
        > simulate(*flags, "3090")["step_ms"]
    )


def test_names_may_be_in_any_script(catalogue):
    names = {"Карта": "t4", "显卡": "3090", "显卡 4090": "a10", "कार्ड": "l4"}
    cards = (f'[[gpu]]\nid = "{name}"\nlike = "{like}"\n' for name, like in names.items())
    catalogue.write_text("".join(cards))
    asked = {"КАРТА": "Карта", "显卡-4090": "显卡 4090", "कार्ड": "कार्ड", "RTX™\u00a04090": "4090"}  # noqa: RUF001
    for typed, name in asked.items():
        flags = ("--catalogue", catalogue, "--gpu", typed)
        assert simulate(SAMPLE, *flags, env={"LC_ALL": "C"})["gpu"] == name


def test_the_flag_goes_before_the_variable_and_that_before_the_default(catalogue, tmp_path):
    (tmp_path / "vramcast").mkdir()
    (tmp_path / "vramcast/gpus.toml").write_text('[[gpu]]\nid = "home"\nlike = "t4"')
    at_home = {"XDG_CONFIG_HOME": str(tmp_path), "VRAMCAST_CATALOGUE": ""}
    assert "home" in listed(env=at_home)
    assert "home" not in listed(env=at_home | {"VRAMCAST_CATALOGUE": str(catalogue)})
    assert "bench" in listed("--catalogue", catalogue, env={"VRAMCAST_CATALOGUE": "/nowhere"})


def test_a_trace_on_such_a_card_opens_without_the_file(catalogue, script):
    program = script("nn.Linear(8, 8).cuda()(torch.empty(4, 8, device='cuda'))")
    program.run("--catalogue", catalogue, "--gpu", "bench")
    with_it, without = simulate(program.trace, "--catalogue", catalogue), simulate(program.trace)
    assert (without["gpu"], without["capacity_bytes"]) == ("bench", 16 * GIB)
    assert (peaks(without), without["step_ms"]) == (peaks(with_it), with_it["step_ms"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_as_windows_saves_it(catalogue, tmp_path, encoding):
    saved = tmp_path / "saved.toml"
    saved.write_text(CARDS, encoding=encoding, newline="\r\n")
    assert listed("--catalogue", saved) == listed("--catalogue", catalogue)


@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        ('id = "t4"\ncapacity = 1', ":3: 'capacity': unknown key; the nearest is 'capacity_bytes'"),
        ('id = "t4"\ncapacity_bytes = 24', ":3: 'capacity_bytes': must be a number from"),
        ('id = "t4"\nwatts = "70"', ":3: 'watts': must be a number"),
        ('id = "t4"\nwatts = nan', ":3: 'watts': must be a number"),
        ('id = "t4"\ncompute_capability = 8.6', "such as 86 for 8.6"),
        ('id = "t4"\ncompute_capability = 99', "'compute_capability' 99 is not known"),
        ('id = "t4"\nlowest_capacity_bytes = 99_000_000_000', "is above 'capacity_bytes'"),
        ('id = "t5"\nwatts = 70', ":1: 'gpu': this card lacks 'capacity_bytes'"),
        ('like = "t4"', ":1: 'gpu': this card lacks 'id'"),
        ('id = "t5"\nlike = "t6"', ":3: 'like': names no card"),
        ('id = "t4"\naliases = ["RTX 3090"]', "already stands for 3090"),
        (
            'id = "t4"\n[[gpu]]\nid = "Tesla T4"',
            ":3: 'gpu': this 'id' is of a card that stands above",
        ),
        ('id = "a\\u001b[2Jb"\nlike = "t4"', ":2: 'id': must be a name"),
        ('id = "all"\nlike = "t4"', ":2: 'id': must be a name"),
        ('id = "t4"\n[nccl]', ":3: 'nccl': is out of place"),
        ("id = t4", "cards.toml:2: "),
        pytest.param("a." * 200_000 + "a = 1", ":2: a line is limited to 1000 dots", id="dots"),
        pytest.param(
            ("a." * 999 + "a = [\"]\", '''}''', # ]\n{ ") * 120 + "}]" * 120,
            ":3: a line is limited to 1000 dots",
            id="dots over many lines",
        ),
        ('id = "—"\nlike = "t4"', ":2: 'id': must be a name"),
    ],
)
def test_a_fault_is_named_with_its_line(catalogue, fields, fault):
    catalogue.write_text("[[gpu]]\n" + fields)
    assert fault in refusal("vramcast", "gpus", "--catalogue", catalogue)


def test_a_file_that_is_missing_or_endless_is_refused(tmp_path):
    assert "gone.toml" in refusal("vramcast", "gpus", "--catalogue", tmp_path / "gone.toml")
    assert "limit of 1.00 MiB" in refusal("vramcast", "gpus", "--catalogue", "/dev/zero")


def test_a_users_card_keeps_its_name_when_a_later_release_lists_that_too(tmp_path):
    card = 'id = "aws"\nlike = "a10"\nname = "NVIDIA A10G"\ncapacity_bytes = 20_000_000_000'
    (own := tmp_path / "gpus.toml").write_text(f"[[gpu]]\n{card}\n")
    for name in ("aws", "NVIDIA A10G"):
        result = simulate(SAMPLE, "--catalogue", own, "--gpu", name)
        assert (result["gpu"], result["capacity_bytes"]) == ("aws", 20_000_000_000)
