import pytest

from tests.browser.lab import Lab, chromium, server


@pytest.fixture(scope="package")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    with chromium() as browser, server(folder) as address:
        yield browser, address, folder


@pytest.fixture
def lab(running):
    lab = Lab(*running)
    yield lab
    lab.close()
    assert not [url for url in lab.requests if url.startswith("http") and "//127.0.0.1:" not in url]
    assert not [error for error in lab.errors if "blob:" in error]  # where anywidget puts our code
