import csv
import json

import pytest

from harness import GIB, ROOT, SAMPLE, answer, assumption_names, run, simulate, sweep

MEASURED = ROOT.parent / "shared/data/tables/gpus.csv"


@pytest.mark.skipif(not MEASURED.exists(), reason=f"{MEASURED} is absent")
def test_every_measured_card_is_found_by_its_name_and_has_its_capacity():
    listed = {
        gpu["gpu"]: gpu for gpu in json.loads(run("vramcast", "gpus", "--json").stdout)["gpus"]
    }
    with MEASURED.open() as table:
        rows = list(csv.DictReader(table))
    found = set()
    for row in rows:
        gpu = listed[
            simulate(SAMPLE, "--gpu", row["gpu"], env={"VRAMCAST_CUDNN": "/nowhere"})["gpu"]
        ]
        gpu = listed.get(gpu["gpu"] + "-no-ecc", gpu)  # those were measured with it off
        capacity = int(row["total_global_mem_bytes"] or int(row["total_mem_mib"]) * 2**20)
        assert gpu["capacity_bytes"] == capacity
        assert gpu["compute_capability"] == row["compute_capability"]
        assert gpu["multiprocessors"] == int(row["sm_count"])
        found.add(gpu["gpu"])
    assert len(found) == len(rows)


@pytest.mark.parametrize(
    ("gpu", "told"),
    [("b300", "10.3 148 2048"), ("thor", "11.0 20 1536"), ("gb10", "12.1 48 1536")],
)
def test_the_newest_architectures_are_traced(script, gpu, told):
    program = script("""
        card = torch.cuda.get_device_properties(0)
        threads = card.max_threads_per_multi_processor
        print(f"{card.major}.{card.minor}", card.multi_processor_count, threads)
        model = nn.Conv2d(8, 64, 3, padding=1).cuda().bfloat16()
        optimizer = torch.optim.SGD(model.parameters())
        for _ in range(3):
            x = model(torch.empty(4, 8, 64, 64, device="cuda", dtype=torch.bfloat16))
            nn.functional.scaled_dot_product_attention(x, x, x).sum().backward()
            optimizer.step()
    """)
    result = program.run("--gpu", gpu, "--taken", "8GiB")
    assert told in result.stdout + result.stderr
    prediction = simulate(program.trace)
    assert prediction["verdict"] == "fits"
    assert "workspaces-estimated" not in assumption_names(prediction)


@pytest.mark.parametrize("gpu", ["gb10", "thor"])
def test_shared_memory_fits_only_once_the_hosts_use_is_stated(gpu):
    def verdict(*flags):
        return simulate(SAMPLE, "--gpu", gpu, *flags)["verdict"]

    assert verdict() == verdict("--display") == "close"
    assert verdict("--taken", "20GiB") == "fits"
    assert verdict("--taken", "119GiB", "--bs", 32) == verdict("--bs", 1024) == "oom"


def test_a_card_like_one_that_shares_memory_shares_it_too(tmp_path):
    path = tmp_path / "cards.toml"
    path.write_text('[[gpu]]\nid = "ours"\nlike = "gb10"')
    assert simulate(SAMPLE, "--catalogue", path, "--gpu", "ours")["verdict"] == "close"


def test_offloading_makes_no_room_in_shared_memory(script, tmp_path):
    program = script("""
        model = nn.Sequential(*(nn.Linear(64, 64) for _ in range(3))).cuda()
        optimizer = torch.optim.SGD(model.parameters())
        for _ in range(3):
            model(torch.empty(4096, 64, device="cuda")).sum().backward()
            optimizer.step()
    """)
    offloading = {
        "schema": 2,
        "model": {"class": "Sequential"},
        "runs": [{"do": "offload", "modules": ["1"]}],
    }
    plan = tmp_path / "plan.json"
    plan.write_text(json.dumps(offloading))
    card = ("--taken", "8GiB", "--gpu")
    program.run(*card, "gb10")
    found = sweep(program.trace, "--checkpoint", plan, *card, "gb10,5090")
    assert [one["verdict"] for one in found] == ["close", "fits"]
    program.run(*card, "gb10", "--plan", plan)
    assert simulate(program.trace)["verdict"] == "close"


def test_the_larger_card_is_an_ordinary_one():
    # At this batch the smallest cards with room are MIG slices of 20 GB.
    flags = (SAMPLE, "--bs", 36, "--gpu")
    assert simulate(*flags, "mig-h100-2g.20gb")["verdict"] == "fits"
    options = answer("advise", *flags, "t4")["options"]
    (card,) = (flag.split()[1] for one in options for flag in one["changes"] if "--gpu" in flag)
    assert simulate(*flags, card)["capacity_bytes"] > 21 * GIB
