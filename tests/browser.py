"""Chromium for the tests of the HTML pages, and checks of a page's layout."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

A4_CONTENT_WIDTH = 688
"""182 mm, in CSS pixels."""
LAYOUTS = {
    "phone": (360, {}),
    "desktop": (1280, {}),
    "dark": (1280, {"color_scheme": "dark"}),
    "print": (A4_CONTENT_WIDTH, {"media": "print", "color_scheme": "dark"}),
}
"""The viewport's width and the emulated media, by name."""
FIND_FAULTS_SCRIPT = """() => {
  const faults = [], canvas = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
  const getLuminance = colours => {
    for (const colour of ["white", ...colours]) { canvas.fillStyle = colour; canvas.fillRect(0, 0, 1, 1); }
    const [red, green, blue] = [...canvas.getImageData(0, 0, 1, 1).data].map(value => (value / 255) ** 2.2);
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
  };
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), range = new Range();
  while (walker.nextNode()) {
    const node = walker.currentNode, element = node.parentElement, text = node.data.trim();
    if (!text || !element.checkVisibility()) continue;
    range.selectNodeContents(node);
    const box = range.getBoundingClientRect(), style = getComputedStyle(element), svg = element.closest("svg");
    const bounds = (svg ?? element.closest("section, main")).getBoundingClientRect();
    const right = Math.min(bounds.right, innerWidth);
    if (box.left < bounds.left - 1 || box.right > right + 1) faults.push(`overflows: ${text}`);
    if (parseFloat(style.fontSize) * (svg ? svg.getScreenCTM().a : 1) < 9) faults.push(`too small: ${text}`);
    for (const word of node.data.matchAll(/(?<![\\w./:-])[A-Za-z]{2,12}(?![\\w./:-])/g)) {
      range.setStart(node, word.index); range.setEnd(node, word.index + word[0].length);
      if (!svg && range.getClientRects().length > 1) faults.push(`broken word: ${word[0]}`);
    }
    const backgrounds = [];
    for (let parent = element; parent; parent = parent.parentElement) {
      backgrounds.unshift(getComputedStyle(parent).backgroundColor);
    }
    const ratio = getLuminance([svg ? style.fill : style.color]) / getLuminance(backgrounds);
    if (Math.max(ratio, 1 / ratio) < 4.5) faults.push(`low contrast: ${text}`);
  }
  return faults;
}"""


@contextmanager
def launch_chromium():
    with sync_playwright() as playwright:
        path = shutil.which("chromium") or shutil.which(playwright.chromium.executable_path)
        if not path:
            pytest.skip("Chromium is not installed")
        yield playwright.chromium.launch(executable_path=path)


def find_layout_faults(page):
    """Return the texts that overflow, are under 9 px, break inside a short word or have a contrast under 4.5."""
    return page.evaluate(FIND_FAULTS_SCRIPT)
