"""Two of the rows that `make fine-tuning` traces, here with the current releases."""

import sys

import pytest

import fitcheck_rows
import tracing
from harness import DATA
from tables import records

pytestmark = pytest.mark.skipif(not (DATA / "llm").is_dir(), reason="no measurements")


@pytest.mark.parametrize(("method", "attention"), [("qlora", "eager"), ("lora", "sdpa_efficient")])
def test_tinyllama_on_a_t4(method, attention, tmp_path, monkeypatch):
    monkeypatch.setattr(tracing, "TRACES", tmp_path)
    wanted = {"method": method, "attention": attention, "batch": "2", "seq_len": "1024"}
    record = next(
        one
        for one in records("fitcheck_qlora", "llm")
        if one["model"].startswith("TinyLlama") and wanted.items() <= one.items()
    )
    run = fitcheck_rows.predict(record, sys.executable)
    assert run.result["verdict"] == "fits"
    assert run.allocated == pytest.approx(float(record["peak_allocated_mib"]), rel=0.01)
    assert run.reserved == pytest.approx(float(record["peak_reserved_mib"]), rel=0.05)
