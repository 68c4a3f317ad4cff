"""report.html in a browser, as a user meets it. Parts are found by a CSS selector and some of their text."""

import json

from tests.support import wait_for

FIND = """(selector, text) => [...document.querySelectorAll(selector)]
  .find((part) => part.checkVisibility() && part.innerText?.includes(text) !== false)"""
POINT = """(part, x, y) => {
  part.scrollIntoView({ block: "nearest", inline: "nearest" });
  const box = part.getBoundingClientRect();
  const point = [box.left + (x ?? box.width / 2), box.top + (y ?? box.height / 2)];
  return point.map(Math.floor);
}"""
# Whole in the window, and not covered by anything.
IN_VIEW = """(part) => {
  const { left, top, right, bottom } = part.getBoundingClientRect();
  const inside = left >= 0 && top >= 0 && right <= innerWidth && bottom <= innerHeight;
  return inside && part.contains(document.elementFromPoint((left + right) / 2, (top + bottom) / 2));
}"""
TOPMOST_PIXELS = """(colour) => {
  const canvas = document.getElementById("map-canvas");
  const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
  copy.drawImage(canvas, 0, 0);
  const { data } = copy.getImageData(0, 0, canvas.width, canvas.height);
  const found = new Map();
  for (let at = 0; at < data.length; at += 4) {
    const x = (at / 4) % canvas.width;
    if (!found.has(x) && data[at + 3] === 255 && colour.every((byte, part) => data[at + part] === byte)) {
      found.set(x, Math.floor(at / 4 / canvas.width));
    }
  }
  return [...found];
}"""
CHOOSE = """(control, value) => {
  control.value = value;
  control.dispatchEvent(new Event("change", { bubbles: true }));
  return control.value;
}"""
TIMEOUT = 30


class Page:
    def __init__(self, browser):
        self.browser = browser
        self.evaluate = browser.evaluate
        self.press = browser.press

    def _on(self, function, selector, text, *arguments):
        """Return what a JavaScript function returns for a part of the page, once that is there."""
        part = f"({FIND})({json.dumps(selector)}, {json.dumps(text)})"
        wait_for(lambda: self.evaluate(f"Boolean({part})"), f"{selector} with {text!r}", TIMEOUT)
        return self.evaluate(f"({function})({part}, ...{json.dumps(arguments)})")

    def texts(self, selector):
        """Return the text of each visible part, with all white space as single spaces."""
        parts = f"[...document.querySelectorAll({json.dumps(selector)})].filter((part) => part.checkVisibility())"
        return [" ".join(text.split()) for text in self.evaluate(f"{parts}.map((part) => part.innerText ?? '')")]

    def text(self, selector):
        return " ".join(self.texts(selector))

    def count(self, selector):
        return self.evaluate(f"document.querySelectorAll({json.dumps(selector)}).length")

    def expect(self, selector, text):
        """Wait until the part contains the text."""
        wait_for(lambda: text in self.text(selector), lambda: f"{text!r} in {self.text(selector)!r}", TIMEOUT)

    def in_view(self, selector, text=""):
        return self._on(IN_VIEW, selector, text)

    def style(self, selector, name):
        return self._on("(part, name) => getComputedStyle(part)[name]", selector, "", name)

    def box(self, selector, text=""):
        return self._on("(part) => part.getBoundingClientRect().toJSON()", selector, text)

    def scroll_to(self, selector):
        self._on("(part) => part.scrollIntoView()", selector, "")

    def click(self, selector, text="", at=(None, None)):
        self.browser.click(*self._on(POINT, selector, text, *at))

    def hover(self, selector, at=(None, None)):
        self.browser.move(*self._on(POINT, selector, "", *at))

    def choose(self, selector, value):
        assert self._on(CHOOSE, selector, "", value) == value

    def search(self, text, outcome):
        self._on("(box) => (box.focus(), box.select())", "#search", "")
        self.press(*text)
        wait_for(lambda: self.link_value("search") == text, f"the search for {text!r}", TIMEOUT)
        assert self.text("#matches") == outcome

    def link_value(self, name):
        return self.evaluate(f"new URLSearchParams(location.hash.slice(1)).get({json.dumps(name)})")

    def pixels(self, colour):
        """Return the topmost pixel of this colour in each column of the map that has one, as [x, y]."""
        return self.evaluate(f"({TOPMOST_PIXELS})({list(bytes.fromhex(colour[1:]))})")
