import functools

import pytest

from harness import SAMPLE, answer
from report_browser import chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as one:
        yield one


@pytest.fixture(scope="session")
def reported(tmp_path_factory):
    """The JSON of a report, made once. Its `output` is the page."""

    @functools.cache
    def report(flags, trace=SAMPLE):
        page = tmp_path_factory.mktemp("report") / "report.html"
        return answer("report", trace, "-o", page, *flags.split())

    return report
