import pytest

from tests.support.browser import Tab, chromium


@pytest.fixture
def open_tab():
    tabs = []
    with chromium() as browser:
        yield lambda url, **options: tabs.append(Tab(browser, url, **options)) or tabs[-1]
    assert [mishap for tab in tabs for mishap in tab.mishaps] == []
