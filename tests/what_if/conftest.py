def pytest_terminal_summary(terminalreporter, config):
    """With --full, gathers the rows that the tests print into the tables of docs/exactness.md."""
    if not config.getoption("--full"):
        return
    reports = (
        one
        for outcome in ("passed", "failed", "xfailed")
        for one in terminalreporter.getreports(outcome)
    )
    for report in sorted(reports, key=lambda one: one.nodeid):
        for line in report.capstdout.splitlines():
            if line.startswith("| "):
                terminalreporter.write_line(line)
