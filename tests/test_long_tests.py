"""A test that is renamed would otherwise come back into `make test` unnoticed."""

from harness import ROOT
from long_tests import LISTED


def test_every_listed_test_exists():
    missing = [
        (file, name)
        for files in LISTED.values()
        for file, names in files.items()
        for source in [(ROOT / "tests" / file).read_text()]
        for name in (() if names == "all" else names)
        if f"def {name}(" not in source
    ]
    assert missing == []
