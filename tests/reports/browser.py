"""Chromium, driven through its DevTools protocol on a pair of pipes."""

import base64
import json
import os
import select
import shutil
import subprocess
import sys

import pytest

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --hide-scrollbars --remote-debugging-pipe"
)
# Chromium reads commands from descriptor 3 and answers on 4.
ON_PIPES = 'exec "$@" 3<&0 4>&1 >/dev/null </dev/null'
A4_INCHES = {"paperWidth": 8.27, "paperHeight": 11.69}
PATIENCE_S = 120


def program(*names):
    found = next(filter(None, map(shutil.which, names)), None)
    if not found or sys.platform == "win32":
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{names[0]} is not on PATH")
    return found


class Browser:
    def __init__(self, profile):
        as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
        chromium = [program("chromium", "chromium-browser"), *FLAGS.split(), *as_root, f"--user-data-dir={profile}"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self._process = subprocess.Popen(["sh", "-c", ON_PIPES, "sh", *chromium], bufsize=0, **pipes)
        self._unread, self._sent, self._session, self._events = bytearray(), 0, {}, []
        target = self._call("Target.createTarget", url="about:blank")
        self._session = self._call("Target.attachToTarget", flatten=True, **target)
        self._call("Page.enable")
        self._call("Page.setBypassCSP", enabled=True)  # the page's policy would hide a failure to escape

    def close(self):
        self._process.stdin.close()  # which ends Chromium
        try:
            self._process.wait(30)
        finally:
            self._process.kill()
            self._process.stdout.close()

    def open(self, file, *, width, theme="light"):
        """`theme` is light, dark (the reader's preference), or forced (the browser darkens what it takes for light)."""
        self._call("Emulation.setDeviceMetricsOverride", width=width, height=844, deviceScaleFactor=1, mobile=False)
        self._call("Emulation.setAutoDarkModeOverride", enabled=theme == "forced")
        scheme = {"name": "prefers-color-scheme", "value": "dark" if theme == "dark" else "light"}
        self._call("Emulation.setEmulatedMedia", features=[scheme])
        self._events.clear()
        self._call("Page.navigate", url=file.as_uri())
        while "Page.loadEventFired" not in self._events:
            self._receive()

    def evaluate(self, script):
        reply = self._call("Runtime.evaluate", expression=script, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def picture(self):
        """The whole page as a PNG."""
        clip = self._call("Page.getLayoutMetrics")["cssContentSize"] | {"scale": 1}
        shot = self._call("Page.captureScreenshot", clip=clip, captureBeyondViewport=True, optimizeForSpeed=True)
        return base64.b64decode(shot["data"])

    def pdf(self):
        return base64.b64decode(self._call("Page.printToPDF", **A4_INCHES)["data"])

    def _call(self, method, **parameters):
        self._sent += 1
        command = {"id": self._sent, "method": method, "params": parameters, **self._session}
        self._process.stdin.write(json.dumps(command).encode() + b"\0")
        while (message := self._receive()).get("id") != self._sent:
            pass
        assert "error" not in message, message
        return message["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], PATIENCE_S)[0], "Chromium does not answer"
            more = self._process.stdout.read(1 << 20)
            assert more, "Chromium has ended"
            self._unread += more
        text, _, self._unread = self._unread.partition(b"\0")
        message = json.loads(text)
        self._events.append(message.get("method"))
        return message
