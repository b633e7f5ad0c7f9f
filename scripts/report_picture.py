"""Makes docs/report.png, the top of a report on the stored trace. Run it with .venv's Python."""

import io
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

from report_browser import chromium, opened

ROOT = Path(__file__).resolve().parents[1]
QUESTION = ["yolov3-bs16.vtrace", "--gpu", "2080ti", "--bs", "24"]
MOST_BYTES = 250_000


def screenshot(report: Path) -> bytes:
    """Down to the end of the timeline."""
    with chromium() as browser, opened(browser, report, size=(1200, 1300), density=1.5) as page:
        box = page.locator("#timeline").bounding_box()
        assert box is not None
        height = box["y"] + box["height"] + 14
        return page.screenshot(clip={"x": 0, "y": 0, "width": 1200, "height": height})


def main() -> None:
    """Leaves the old picture in place if the new one is too large."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.html")
        command = [str(ROOT / ".venv/bin/vramcast"), "report", *QUESTION, "-o", str(report)]
        subprocess.run(command, cwd=ROOT / "traces", check=True)
        picture = Image.open(io.BytesIO(screenshot(report))).convert("RGB")
    packed = io.BytesIO()
    picture.quantize().save(packed, "PNG", optimize=True)
    if packed.tell() > MOST_BYTES:
        sys.exit(f"the picture takes {packed.tell()} bytes, over the limit of {MOST_BYTES}")
    (ROOT / "docs/report.png").write_bytes(packed.getvalue())


if __name__ == "__main__":
    main()
