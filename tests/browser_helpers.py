"""Runs headless Chromium."""

import shutil
from contextlib import contextmanager

from helpers import require_dependency, require_module


@contextmanager
def launch_chromium():
    """Yield a Playwright browser that makes no requests of its own."""
    require_module("playwright")
    from playwright.sync_api import sync_playwright

    program = require_dependency(shutil.which("chromium"), "chromium")
    with sync_playwright() as playwright:
        arguments = ["--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=program, args=arguments)
