"""Chromium and a stock Firefox behind one interface: real clicks and keys, and scripts that read the page.

Playwright drives Chromium. It needs a patched Firefox, so Debian's is driven over WebDriver BiDi.
"""

import base64
import json
import subprocess
from contextlib import contextmanager
from itertools import count

from tests.support import require, wait_for

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
# No name is resolved, and the services that would try are off.
FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "dom.push.connection.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "extensions.update.enabled": False,
    "app.normandy.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "fission.autostart": False,  # fewer processes
}
WEBDRIVER_KEYS = {"Tab": "\ue004", "Enter": "\ue007", "ArrowRight": "\ue014", "ArrowDown": "\ue015"}
TIMEOUT = 120


class Chromium:
    def __init__(self, browser):
        self.browser = browser
        self.page = None
        self.trouble = []  # errors, console messages, and requests for anything but the page

    def open(self, url, width, height, dark=False, scripts=True):
        self.close()
        self.page = self.browser.new_page(
            viewport={"width": width, "height": height},
            color_scheme="dark" if dark else "light",
            java_script_enabled=scripts,
            permissions=["clipboard-read", "clipboard-write"],
        )
        self.page.on("pageerror", self.trouble.append)
        self.page.on("console", lambda message: self.trouble.append(message.text))
        self.page.on("request", lambda request: url.startswith(request.url) or self.trouble.append(request.url))
        self.page.goto(url)

    def close(self):
        if self.page:
            self.page.close()

    def evaluate(self, expression):
        return self.page.evaluate(expression)

    def move(self, x, y):
        self.page.mouse.move(x, y)

    def click(self, x, y):
        self.page.mouse.click(x, y)

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def screenshot(self):
        return self.page.screenshot()


class Firefox:
    def __init__(self, socket):
        self.socket = socket
        self.ids = count()
        self.trouble = []
        self.url = ""
        self.call("session.new", capabilities={})
        self.tab = self.call("browsingContext.create", type="tab")["context"]
        self.call("session.subscribe", events=["log.entryAdded", "network.beforeRequestSent"], contexts=[self.tab])

    def call(self, method, **params):
        """Return the command's result, and note the events that come before it."""
        self.socket.send(json.dumps({"id": next(self.ids), "method": method, "params": params}))
        while True:
            message = json.loads(self.socket.recv(TIMEOUT))
            if message["type"] != "event":
                assert message["type"] == "success", message
                return message["result"]
            if message["method"] == "log.entryAdded":
                self.trouble.append(message["params"]["text"])
                continue
            url = message["params"]["request"]["url"].partition("#")[0]
            # Firefox loads a font of its own from a data URL.
            if not self.url.startswith(url) and not url.startswith("data:"):
                self.trouble.append(url)

    def open(self, url, width, height):
        self.close()
        self.url = url
        self.call("browsingContext.setViewport", context=self.tab, viewport={"width": width, "height": height})
        self.call("browsingContext.navigate", context=self.tab, url=url, wait="complete")

    def close(self):
        self.call("browsingContext.navigate", context=self.tab, url="about:blank", wait="complete")

    def evaluate(self, expression):
        as_json = f"Promise.resolve({expression}).then((value) => JSON.stringify(value ?? null))"
        outcome = self.call("script.evaluate", expression=as_json, target={"context": self.tab}, awaitPromise=True)
        assert outcome["type"] == "success", outcome["exceptionDetails"]["text"]
        return json.loads(outcome["result"]["value"])

    def move(self, x, y):
        self._perform("pointer", [{"type": "pointerMove", "x": x, "y": y}])

    def click(self, x, y):
        self.move(x, y)
        self._perform("pointer", [{"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}])

    def press(self, *keys):
        actions = []
        for key in keys:
            value = WEBDRIVER_KEYS.get(key, key)
            actions += [{"type": "keyDown", "value": value}, {"type": "keyUp", "value": value}]
        self._perform("key", actions)

    def screenshot(self):
        return base64.b64decode(self.call("browsingContext.captureScreenshot", context=self.tab)["data"])

    def _perform(self, device, actions):
        self.call(
            "input.performActions", context=self.tab, actions=[{"type": device, "id": device, "actions": actions}]
        )


@contextmanager
def chromium():
    program = require("chromium")
    require("playwright")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield Chromium(playwright.chromium.launch(executable_path=program, args=CHROMIUM_FLAGS))


@contextmanager
def firefox(profile):
    program = require("firefox-esr")
    require("websockets")
    from websockets.sync.client import connect

    lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});" for name, value in FIREFOX_PREFERENCES.items()]
    (profile / "user.js").write_text("\n".join(lines))
    command = [program, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"]
    environment = {"HOME": profile, "PATH": "/usr/bin:/bin", "MOZ_CRASHREPORTER_DISABLE": "1"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            announcement = profile / "WebDriverBiDiServer.json"
            wait_for(lambda: announcement.exists() and "}" in announcement.read_text(), "Firefox to listen", TIMEOUT)
            port = json.loads(announcement.read_text())["ws_port"]
            with connect(f"ws://127.0.0.1:{port}/session", proxy=None, max_size=None, open_timeout=TIMEOUT) as socket:
                yield Firefox(socket)
        finally:
            process.terminate()
