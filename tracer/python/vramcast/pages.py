"""Shows a result in a notebook as `vramcast report` does."""

from __future__ import annotations

import html
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from vramcast.installation import program

_SECONDS = "5"  # for the grid, and again for the advice


def framed_report(question: Sequence[str]) -> str | None:
    """None if it cannot be made, as when the trace is gone. The page cannot reach the notebook."""
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder, "report.html")
        command = [str(program()), "report", *question, "--time-limit", _SECONDS, "-o", str(page)]
        subprocess.run(command, capture_output=True, check=False)
        if not page.exists():
            return None
        return (
            '<iframe sandbox="allow-scripts allow-downloads" title="vramcast report" '
            'style="width: 100%; height: 720px; border: 0" '
            f'srcdoc="{html.escape(page.read_text(encoding="utf-8"))}"></iframe>'
        )
