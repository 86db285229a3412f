"""Servers without requests, `--expect-wait` and `rankwatch set`."""

import os
import socket

from runs import until

KILL = "--hang-timeout 2s --on-hang kill"
WAITS_FOR_FILE = """def wait_for_rollouts():
    open("rollouts").read()
if step == 10:
    wait_for_rollouts()
"""
SERVER = """import http.server, os
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        os.read(os.pipe()[0], 1)
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print("port", server.server_port)
server.serve_forever()
"""


def start_waiting(here, options):
    here.script("do-1", WAITS_FOR_FILE)
    os.mkfifo(here.work / "rollouts")
    return here.start(f"-N 2 {options}", "python3", here.jobs / "lockstep.py").await_text("in step")


def outlives_the_timeout(run):
    until(lambda: run.process.poll() is not None or run.ask("status")["seconds"] > 7)
    status = run.ask("status")
    return (status["state"], status["verdict"]["class"]) == ("running", "none")


def test_a_server_is_idle_without_a_request_and_hung_with_one(here):
    run = here.start(KILL, "python3", here.script("server.py", SERVER)).await_text("port")
    assert outlives_the_timeout(run)
    with socket.create_connection(("127.0.0.1", int(run.output.split()[-1]))) as client:
        client.sendall(b"GET / HTTP/1.0\r\n\r\n")
        verdict = run.wait(124).verdict
    assert (verdict["class"], verdict["location"]["function"]) == ("hang", "do_GET")


def test_an_expected_wait_is_no_hang_until_set_says_otherwise(here):
    run = start_waiting(here, f"{KILL} --expect-wait wait_for_*")
    assert outlives_the_timeout(run)
    here.call("set", run.directory, "--no-expect-wait")
    assert run.wait(124).verdict["ranks"] == [1]
    assert "--expect-wait wait_for_rollouts" in run.errors


def test_set_changes_a_live_run_and_is_stored(here):
    run = start_waiting(here, "--hang-timeout 1h")
    assert "nothing to set" in here.call("set", run.directory, status=2).stderr
    assert "--max-restarts" in here.call("set", run.directory, "--on-hang", "restart", status=2).stderr
    assert "--hang-timeout 2s" in here.call("set", run.directory, *KILL.split()).stdout
    assert run.wait(124).verdict["class"] == "hang"
    assert run.ask("report")["verdict"]["class"] == "hang"
    assert "has ended" in here.call("set", run.directory, *KILL.split(), status=2).stderr
