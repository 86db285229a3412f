"""A real Chromium without a network, driven over its debugging pipe."""

import base64
import fcntl
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest


class Browser:
    def __init__(self, folder):
        if not shutil.which("chromium"):
            pytest.skip("Chromium is not installed")
        (its_input, requests), (replies, its_output) = os.pipe(), os.pipe()
        ends = [fcntl.fcntl(end, fcntl.F_DUPFD, 10) for end in (its_input, its_output)]
        options = f"--headless --no-sandbox --disable-gpu --remote-debugging-pipe --user-data-dir={folder}/profile"
        command = [
            "unshare",
            "--net",
            "--map-root-user",
            "bash",
            "-c",
            f"exec chromium {options} 3<&{ends[0]} 4>&{ends[1]}",
        ]
        self.process = subprocess.Popen(
            command,
            pass_fds=ends,
            start_new_session=True,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "HOME": str(folder)},
        )
        for end in (its_input, its_output, *ends):
            os.close(end)
        self.requests, self.replies = os.fdopen(requests, "wb"), os.fdopen(replies, "rb")
        self.unread = b""
        self.session = {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        self.call("Page.enable")

    def receive(self, is_wanted):
        while True:
            while b"\0" not in self.unread:
                more = self.replies.read1()
                assert more, "Chromium has ended"
                self.unread += more
            text, self.unread = self.unread.split(b"\0", 1)
            if is_wanted(message := json.loads(text)):
                return message

    def send(self, method, **params):
        self.requests.write(
            json.dumps({"id": hash(method) % 10**9, "method": method, "params": params, **self.session}).encode()
            + b"\0"
        )
        self.requests.flush()

    def call(self, method, **params):
        self.send(method, **params)
        return self.receive(lambda message: message.get("id") == hash(method) % 10**9)["result"]

    def open(self, path, width=1100, height=800, scheme="light"):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)
        self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        self.send("Page.navigate", url=path.as_uri())
        self.receive(lambda message: message.get("method") == "Page.loadEventFired")

    def ask(self, expression):
        reply = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def screenshot(self, path):
        path.write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))

    def close(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.requests.close()
        self.replies.close()


def page_of(site, *arguments):
    return site.script("page.html", site.call(*arguments, "--format", "html").stdout)


def keep_picture(browser, name):
    if folder := os.environ.get("RANKWATCH_SCREENSHOTS"):
        browser.screenshot(Path(folder) / f"{name}.png")
