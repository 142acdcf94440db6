"""Loads a page in Chromium, and prints what happened as JSON: browse.py URL [SCREENSHOT]."""

import json
import shutil
import sys

from playwright.sync_api import sync_playwright


def browse(url: str, screenshot: str | None) -> dict[str, object]:
    errors: list[str] = []
    requests: list[str] = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-background-networking"])
        page = browser.new_page(viewport={"width": 1400, "height": 720})
        page.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(url)
        page.wait_for_selector("svg")
        first = page.inner_text("body")
        # A report is a file, and has nothing to wait for.
        for _ in range(100 if url.startswith("http") else 0):
            page.wait_for_timeout(200)
            if page.inner_text("body") != first:
                break
        if screenshot:
            page.screenshot(path=screenshot, full_page=True)
        last = page.inner_text("body")
        return {"errors": errors, "requests": requests, "text": last, "changed": last != first, "scripts": page.locator("script").count()}


print(json.dumps(browse(sys.argv[1], sys.argv[2] if len(sys.argv) > 2 else None)))
