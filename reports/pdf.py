"""Prints the HTML report to a PDF, with headless Chromium."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from leakbench.errors import InputError

_BROWSERS = "chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome"
_SECONDS = 300
_OPTIONS = (
    "--headless",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--no-first-run",
    # The page needs no network, and the browser is to use none of its own accord.
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--no-pdf-header-footer",
    "--generate-pdf-document-outline",
)


def find_browser() -> str:
    if found := next(filter(None, map(shutil.which, _BROWSERS)), None):
        return found
    raise InputError(
        f"a PDF needs one of {', '.join(_BROWSERS)} on PATH: install the package `chromium`, or "
        "open report.html in any browser and print it"
    )


def _run(command: list[str], log: Path) -> int:
    with log.open("wb") as out:
        browser = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=out, stderr=out, start_new_session=True
        )
    try:
        return browser.wait(_SECONDS)
    except subprocess.TimeoutExpired:
        raise InputError(f"{command[0]} wrote no PDF in {_SECONDS} seconds") from None
    finally:
        with suppress(ProcessLookupError):
            os.killpg(browser.pid, signal.SIGKILL)  # with its child processes
        browser.wait()


def write_pdf(page: str | Path, path: str | Path) -> None:
    """Print a report that `write_report` wrote."""
    browser, source, target = find_browser(), Path(page).resolve(), Path(path).resolve()
    if not source.is_file():
        raise InputError(f"{page}: no such report")
    # The scratch folder is beside the PDF, because a browser from a snap has a /tmp of its own.
    with tempfile.TemporaryDirectory(
        prefix="printing-", dir=target.parent, ignore_cleanup_errors=True
    ) as folder:
        draft, log = Path(folder, "draft.pdf"), Path(folder, "log")
        options = [*_OPTIONS, f"--user-data-dir={folder}", f"--print-to-pdf={draft}"]
        if os.geteuid() == 0:
            options.append("--no-sandbox")  # as root, Chromium starts no other way
        status = _run([browser, *options, f"{source.as_uri()}#print"], log)
        if status or not draft.exists():
            said = "\n".join(log.read_text(errors="replace").splitlines()[-5:])
            raise InputError(f"{browser} wrote no PDF, and ended with status {status}:\n{said}")
        draft.replace(target)
