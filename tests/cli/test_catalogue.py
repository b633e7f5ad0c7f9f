import csv
import json

import pytest

from harness import ROOT, SAMPLE, run, simulate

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
