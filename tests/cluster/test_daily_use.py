"""The lists of runs and of blamed hosts, notifications, patterns of variables, and mistyped words."""

import email
import email.policy
import http.server
import json
import os
import shutil
import signal
import socketserver
import threading

import pytest

from runs import ROOT, parent_of

RAISES = ["python3", "-c", "raise ValueError('<!channel> bad\\tvalue')"]


def listed(site, what):
    return json.loads(site.call(what, "--format", "json").stdout)[what]


def lose_node(site):
    run = site.start("", "sleep", "1000")
    os.kill(parent_of(run.pid_of(0)), signal.SIGKILL)
    return run.wait(125)


def test_runs_lists_those_that_still_exist_with_the_newest_first(here):
    assert (listed(here, "runs"), here.call("runs").stdout) == ([], "There is no run yet.\n")
    removed, good, failed = here.run("", "true"), here.run("", "true"), here.run("", *RAISES, status=1)
    shutil.rmtree(removed.directory)
    live = here.start("", "sleep", "1000")
    live.pid_of(0)
    runs = listed(here, "runs")
    assert [(run["directory"], run["state"]) for run in runs] == [
        (str(live.directory), "running"),
        (str(failed.directory), "ended"),
        (str(good.directory), "ended"),
    ]
    assert [run["verdict"]["class"] for run in runs[1:]] == ["exception", "none"]
    heading, *rows = here.call("runs").stdout.splitlines()
    assert heading.split() == ["started", "state", "run", "command", "verdict"] and len(rows) == 3
    assert f" {failed.directory.name} " in rows[1] and "exception: rank 0" in rows[1]
    live.ask("stop")
    live.wait(143)
    (good.directory / "report.json").write_text("{")
    assert listed(here, "runs")[2]["verdict"] is None


def test_a_host_that_was_lately_blamed_twice_for_its_hardware_is_listed_and_warned_of(here):
    here.run("", *RAISES, status=1)
    first = lose_node(here)
    assert "was blamed" not in lose_node(here).errors
    [host] = listed(here, "nodes")
    assert (host["host"], host["blamed_for_hardware"]) == ("localhost", 2)
    assert host["classes"] == {"exception": 1, "node-lost": 2}
    assert "1 exception, 2 node-lost" in here.call("nodes").stdout
    assert "warning: localhost was blamed for its hardware 2 times" in here.run("", "true").errors

    path = first.directory / "manifest.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "started_at": "2020-01-01T00:00:00Z"}))
    assert "was blamed" not in here.run("", "true").errors


class Webhook(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.received.append(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.end_headers()


class Mailbox(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                self.server.received.append(b"".join(iter(self.rfile.readline, b".\r\n")))
            self.wfile.write(b"221 bye\r\n" if line.upper().startswith(b"QUIT") else b"250 ok\r\n")


def test_the_example_tells_a_chat_and_a_mailbox_which_job_has_failed(here):
    with (
        socketserver.TCPServer(("127.0.0.1", 0), Webhook) as chat,
        socketserver.TCPServer(("127.0.0.1", 0), Mailbox) as mail,
    ):
        for server in (chat, mail):
            server.received = []
            threading.Thread(target=server.handle_request, daemon=True).start()
        notify = here.script(
            "notify",
            f"#!/bin/sh\npython3 {ROOT}/examples/notify.py --webhook http://127.0.0.1:{chat.server_address[1]} "
            f"--mail-to user@example.org --smtp 127.0.0.1:{mail.server_address[1]}\n",
        )
        run = here.run(f"--notify {notify}", *RAISES, status=1)
    assert "warning" not in run.errors
    posted = json.loads(chat.received[0])["text"]
    message = email.message_from_bytes(mail.received[0], policy=email.policy.default)
    assert message["Subject"] == f"rankwatch: exception in {run.directory.name}" == posted.splitlines()[0]
    assert "&lt;!channel&gt; bad" in posted and "<!channel> bad" in message.get_content()
    for text in (posted, message.get_content()):
        assert f"Report: {run.directory}/report.json" in text and "Command: python3 -c" in text


def test_a_pattern_forwards_the_variables_that_match_and_stores_no_value(lab):
    lab.environment.update(AWS_REGION="region-one", AWS_SECRET_ACCESS_KEY="hush-hush", NOT_AWS_REGION="other")
    script = 'test "$AWS_REGION $AWS_SECRET_ACCESS_KEY $NOT_AWS_REGION" = "region-$0 hush-$1 "'
    run = lab.run("-H n1 -x AWS_* -x UNSET_*", "sh", "-c", script, "one", "hush")
    assert not [path for path in run.directory.rglob("*") if path.is_file() and b"hush-hush" in path.read_bytes()]


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("stauts", 2, "there is no command 'stauts'; did you mean status?"),
        ("wacth -- true", 2, "did you mean watch?"),
        ("run --hang-timout 3 -- true", 125, "there is no option --hang-timout; did you mean --hang-timeout?"),
        ("watch --on_hang=kill -- true", 125, "did you mean --on-hang?"),
        ("stacks --rnak 1", 2, "there is no option --rnak; did you mean --rank?"),
        ("shape show --fromat json", 2, "did you mean --format?"),
        ("frobnicate", 2, "there is no command 'frobnicate'\n"),
        ("run --quickly -- true", 125, "there is no option --quickly\n"),
    ],
)
def test_a_mistyped_word_gets_a_suggestion_if_one_is_near(here, line, status, message):
    assert message in here.call(*line.split(), status=status).stderr
