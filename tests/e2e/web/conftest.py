"""Headless Chromium."""

import importlib.util
import os

import pytest

from harness.tools import environment, tool, unavailable

_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-dev-shm-usage", "--window-size=1280,1100"),
    # These keep it from calling anywhere but the test's own server.
    *("--no-first-run", "--disable-background-networking", "--disable-component-update"),
    *("--disable-sync", "--disable-quic", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1",
)


@pytest.fixture
def browser(tmp_path, monkeypatch):
    if importlib.util.find_spec("selenium") is None:
        unavailable("python3-selenium, from 'deploy/install-deps test'")
    from selenium import webdriver
    from selenium.webdriver.chrome.service import Service

    monkeypatch.setenv("no_proxy", environment()["no_proxy"])
    options = webdriver.ChromeOptions()
    options.binary_location = str(tool("chromium"))
    for flag in (*_FLAGS, f"--user-data-dir={tmp_path / 'chromium'}"):
        options.add_argument(flag)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    downloads = {"download.default_directory": str(tmp_path / "downloads")}
    options.add_experimental_option("prefs", downloads)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    driver = webdriver.Chrome(service=Service(str(tool("chromedriver"))), options=options)
    yield driver
    driver.quit()
