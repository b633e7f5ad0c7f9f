"""Opens local reports in the system's Chromium, headless and cut off from the network."""

import html
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from playwright.sync_api import Browser, Frame, Page, sync_playwright


@contextmanager
def chromium() -> Iterator[Browser]:
    """The one that packages.txt installs; Playwright's own builds are never fetched."""
    program = shutil.which("chromium")
    if program is None:
        raise FileNotFoundError("chromium is not installed; `make setup` installs it")
    with sync_playwright() as playwright:
        no_names = "--host-resolver-rules=MAP * ~NOTFOUND"
        yield playwright.chromium.launch(executable_path=program, args=[no_names])


@contextmanager
def opened(
    browser: Browser,
    report: Path,
    scheme: Literal["light", "dark"] = "light",
    size: tuple[int, int] = (1200, 900),
    density: float = 1,
) -> Iterator[Page]:
    """Raises at the end if the page asked for anything else, or wrote to the console."""
    address = report.resolve().as_uri()
    faults: list[str] = []
    with browser.new_context(
        offline=True,
        color_scheme=scheme,
        viewport={"width": size[0], "height": size[1]},
        device_scale_factor=density,
    ) as context:
        page = context.new_page()
        page.on("request", lambda one: None if one.url == address else faults.append(one.url))
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error.stack)))
        page.goto(address)
        page.wait_for_selector("main[aria-busy=false]")
        drawn(page)
        yield page
        drawn(page)
    if faults:
        raise RuntimeError(f"{report.name} was not silent: {faults}")


@contextmanager
def framed(browser: Browser, report: Path) -> Iterator[Frame]:
    """As a notebook shows it: in a sandboxed frame, with an opaque origin. Raises as above."""
    host = report.with_suffix(".framed.html")
    host.write_text(
        '<!DOCTYPE html><meta charset="utf-8"><link rel="icon" href="data:,">'
        '<main aria-busy="false"><iframe sandbox="allow-scripts allow-downloads" width="1000" '
        f'height="700" srcdoc="{html.escape(report.read_text())}"></iframe></main>'
    )
    with opened(browser, host) as page:
        (frame,) = page.main_frame.child_frames
        frame.wait_for_selector("main[aria-busy=false]")
        yield frame


def drawn(page: Page) -> None:
    """Waits until what has changed is on the screen."""
    page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
