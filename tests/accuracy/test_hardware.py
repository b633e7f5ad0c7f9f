"""Some of the tables that `make hardware` makes, each row held to the target of its table."""

import pytest

import memory
import step_times
import timm_rows
import tracing
from harness import DATA, needs_data
from reference_models import STATED_ERRORS
from tables import records

pytestmark = needs_data


@pytest.fixture(autouse=True)
def fresh_traces(tmp_path, monkeypatch):
    monkeypatch.setattr(tracing, "TRACES", tmp_path)


@pytest.mark.parametrize(
    "record",
    records("memory_a100") if DATA.is_dir() else [],
    ids=lambda one: f"{one['model'].partition('(')[0]}-{one['batch_size']}",
)
def test_nvidia_smi_on_an_a100(record):
    row = memory.a100_row(record)
    assert row.predicted == pytest.approx(row.measured, rel=0.06, abs=100)
    allowed = row.predicted * STATED_ERRORS["virtual_device"]
    assert row.measured <= row.predicted + max(allowed, 100)
    assert row.is_in_range


def test_the_job_that_ran_out_on_a_4060():
    (record,) = (one for one in records("memory_geforce") if one["real_oom"] == "1")
    assert memory.geforce_result(record)["verdict"] == "oom"


def test_resnet50_on_every_card_that_lambda_measured():
    found = step_times.resnet50()
    assert len(found.rows) > 40
    assert found.median <= found.target


def test_no_family_is_both_fitted_and_held_out():
    rows = timm_rows.rows_of(timm_rows.TRAINING)
    fitted = [row for row in rows if row.family in timm_rows.fitted_families()]
    assert 0 < len(fitted) <= len(records(timm_rows.TRAINING)) / 2
    family_of = {row.model: row.family for row in rows}
    assert family_of["efficientnet_b0"] == family_of["tf_efficientnet_b4_ns"]
    assert family_of["resnet50"] == family_of["gluon_resnet101_v1d"] != family_of["vgg16"]
