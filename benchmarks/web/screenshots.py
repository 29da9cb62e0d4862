"""Takes screenshots of the web view's pages, filled from any database.

    python -m benchmarks.web.screenshots sample.db FOLDER [--readme docs/model.png]

Each page is taken light, dark and narrow. It needs Playwright, and Chromium on PATH. It serves a
copy of the database, so the trials may come from another host.
"""

import argparse
import shutil
import sqlite3
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
from playwright.sync_api import Browser, Page, sync_playwright

from kernelproof.core.settings import Settings
from kernelproof.server.run import open_server

LOOKS = {"light": ("light", 1440, 900), "dark": ("dark", 1440, 900), "narrow": ("light", 390, 800)}
QUIET = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)


@contextmanager
def chromium(*local_names: str) -> Iterator[Browser]:
    """Start a Chromium that can reach only 127.0.0.1, also under the given host names."""
    rules = [f"MAP {name} 127.0.0.1" for name in local_names]
    resolver = ",".join([*rules, "MAP * ~NOTFOUND", "EXCLUDE 127.0.0.1"])
    flags = [*QUIET, "--no-proxy-server", f"--host-resolver-rules={resolver}"]
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    with sync_playwright() as playwright:
        launch = playwright.chromium.launch
        with closing(launch(executable_path=path, args=flags)) as browser:
            yield browser


@contextmanager
def serve_copy(db: Path) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "copy.db")
        with closing(sqlite3.connect(f"{db.resolve().as_uri()}?mode=ro", uri=True)) as source:
            source.execute("VACUUM INTO ?", [str(copy)])
        with open_server(Settings(db=copy, host="127.0.0.1", port=0, api_key=None)) as server:
            thread = threading.Thread(target=server.serve_until_stopped)
            thread.start()
            try:
                yield server.service.settings.url
            finally:
                server.should_exit = True
                thread.join()


def choose_pages(api: httpx.Client) -> dict[str, str]:
    """Choose one page of each kind, with the trials that have the most to show."""
    paths = {"home": "/", "runs": "/runs", "problems": "/problems", "submit": "/submit"}
    paths |= {"api": "/docs", "error": "/trials/none"}
    for kind in (
        "verdict=incorrect",
        "verdict=compile_error",
        "tool=run_profile",
        "tool=run_autotune",
    ):
        for trial in api.get(f"/v1/trials?{kind}&limit=1").json()["items"]:
            paths[f"trial-{kind.partition('=')[2].removeprefix('run_')}"] = f"/trials/{trial['id']}"
    if runs := api.get("/v1/runs").json()["items"]:
        models = (f"/models/{run['id']}" for run in runs if not run["trial_count"])
        if model := next((path for path in models if api.get(path).is_success), None):
            paths["model"] = model
        run = max(runs, key=lambda each: each["trial_count"])
        paths["run"] = f"/runs/{run['id']}"
        if run["problem"]:
            paths["problem"] = f"/problems/{run['problem']}"
        trials = api.get(f"/v1/runs/{run['id']}").json()["trials"]
        if timed := [trial["id"] for trial in trials if trial["speedup"]]:
            paths["trial-changes"] = f"/trials/{timed[len(timed) // 2]}#changes"
            paths["compare"] = f"/compare?a={timed[-1]}&b={timed[0]}"
            paths["submit-result"] = f"/submit?run={run['id']}&trial={timed[len(timed) // 2]}"
    return paths


def open_page(browser: Browser, scheme: str, width: int, height: int) -> Page:
    page = browser.new_page(color_scheme=scheme, viewport={"width": width, "height": height})
    page.set_default_timeout(120_000)
    page.on("pageerror", lambda error: print(page.url, error))
    page.on("console", lambda line: line.type == "error" and print(page.url, line.text))
    return page


def take_screenshots(page: Page, url: str, file: Path, whole: bool = True) -> None:
    page.goto(url, wait_until="networkidle")
    for chart in page.locator("[data-chart]").all():
        chart.locator("canvas").wait_for()
    page.screenshot(path=file, full_page=whole)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("db", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", default=[], help="names of pages, or of looks")
    parser.add_argument(
        "--readme", type=Path, help="also write the top of a model's page, or else a run's"
    )
    arguments = parser.parse_args()
    with serve_copy(arguments.db) as url, httpx.Client(base_url=url) as api, chromium() as browser:
        paths = choose_pages(api)
        for look in [name for name in LOOKS if name in arguments.only] or LOOKS:
            with closing(open_page(browser, *LOOKS[look])) as page:
                for name in [name for name in paths if name in arguments.only] or paths:
                    take_screenshots(
                        page, url + paths[name], arguments.folder / f"{name}-{look}.png"
                    )
        if arguments.readme:
            page = open_page(browser, "light", 1280, 860)
            take_screenshots(
                page, url + paths.get("model", paths["run"]), arguments.readme, whole=False
            )


if __name__ == "__main__":
    main()
