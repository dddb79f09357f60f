import pytest

from tests.browser import LAYOUTS, launch_chromium


@pytest.fixture(scope="module")
def open_page():
    """Return a function that opens a file in one of `LAYOUTS`, and asserts that it causes no request or message."""
    with launch_chromium() as browser:
        page, browser_events = browser.new_page(), []
        page.on("request", lambda request: browser_events.append(request.url))
        page.on("console", lambda message: browser_events.append(message.text))

        def open_page(path, layout="desktop"):
            width, media = LAYOUTS[layout]
            page.set_viewport_size({"width": width, "height": 640})
            page.emulate_media(**{"media": "screen", "color_scheme": "light"} | media)
            browser_events.clear()
            page.goto(path.as_uri())
            assert browser_events == [path.as_uri()]
            return page

        yield open_page
