"""Reports as text, Markdown, HTML and bundles. RANKWATCH_SCREENSHOTS names a folder for pictures of the pages."""

import io
import json
import os
import tarfile

from browser import keep_picture, page_of
from runs import ROOT

RUNS = ROOT / "tests/data/runs"
MARKUP = "</pre></div><img src=x onerror=window.hit=1><script>window.hit=1</script>``` [a](b) \x1b[2J"


def enlarged(site, nodes):
    """The stored deadlock, with its first node's two waiting ranks repeated on more nodes."""
    source, folder = RUNS / "deadlock", site.work / "large"
    manifest = json.loads((source / "manifest.json").read_text())
    manifest["nodes"] += [{**manifest["nodes"][0], "host": f"n{node + 1}"} for node in range(2, nodes)]
    site.script("large/manifest.json", json.dumps(manifest))

    def moved(value, node):
        if isinstance(value, list):
            return [moved(one, node) for one in value]
        if not isinstance(value, dict):
            return value
        return {key: one + 2 * node if key == "rank" else moved(one, node) for key, one in value.items()}

    records = []
    for record in map(json.loads, (source / "events.jsonl").read_text().splitlines()):
        event = record["event"]
        if "ranks_per_node" in event:
            event["ranks_per_node"] = [2] * nodes
        if "nodes" in event:
            event["nodes"] = list(range(nodes))
        records.append(record)
        if record.get("node") == 0:
            records += [{**moved(record, node), "node": node} for node in range(2, nodes)]
    for node in range(nodes):
        stacks = json.loads((source / f"blobs/snapshot-1.node-{int(node == 1)}.stacks.json").read_text())
        site.script(f"large/blobs/snapshot-1.node-{node}.stacks.json", json.dumps(moved(stacks, node * (node > 1))))
    site.script("large/events.jsonl", "".join(json.dumps(record) + "\n" for record in records))
    return folder


def test_the_page_has_every_part_in_light_dark_and_narrow(here, browser):
    page = page_of(here, "report", RUNS / "deadlock")
    colours = set()
    for width, scheme in ((1100, "light"), (1100, "dark"), (360, "light")):
        browser.open(page, width, 1500, scheme)
        keep_picture(browser, f"{scheme}-{width}")
        assert browser.ask("document.documentElement.scrollWidth") <= width
        colours.add(browser.ask("getComputedStyle(document.body).backgroundColor"))
    assert len(colours) == 2
    assert browser.ask("document.body.innerText").startswith("Verdict: hang")
    titles = browser.ask("[...document.querySelectorAll('h2')].map(title => title.innerText)")
    assert {"Nodes and ranks", "Timeline", "Who waits for whom", "Collectives", "Over time"} <= set(titles)
    assert browser.ask("document.querySelector('.map .culprit').innerText") == "3"
    assert "deadlock_two_threads" in browser.ask("document.querySelector('.tree .culprit').innerText")
    assert browser.ask("document.querySelectorAll('details.folded:not([open])').length") > 0
    assert browser.ask("performance.getEntriesByType('resource').length") == 0


def test_4096_ranks_fit_the_first_screen(here, browser):
    run = enlarged(here, 2048)
    lines = here.call("report", run).stdout.splitlines()
    assert "4095 ranks have waited" in lines[1] and "rank 3 on n2" in lines[1]
    assert sum(len(line) // 100 + 1 for line in lines[: lines.index("What to do") + 2]) <= 24
    browser.open(page_of(here, "report", run), height=1500)
    keep_picture(browser, "large")
    assert browser.ask("document.querySelectorAll('.map i').length") == 4096
    assert browser.ask("document.querySelector('.map').offsetHeight") < 800


def test_logs_open_at_the_deciding_line_and_can_be_searched(here, browser):
    job = "import sys\nfor step in range(500): print('step', step, file=sys.stderr)\nraise KeyError('label')"
    browser.open(page_of(here, "report", here.run("-N 1", "python3", "-c", job, status=1).directory))
    keep_picture(browser, "logs")
    is_in_view = "(line => line.offsetTop - line.parentElement.scrollTop < line.parentElement.clientHeight)"
    assert browser.ask(f"{is_in_view}(document.querySelector('.deciding'))")
    assert browser.ask("document.querySelector('.deciding').innerText") == "KeyError: 'label'"
    browser.ask("document.getElementById('search').focus()")
    browser.call("Input.insertText", text="STEP 49")
    assert browser.ask("document.getElementById('found').innerText") == "11 found"


def test_a_jobs_text_stays_text(here, browser):
    job = f"def f(): raise ValueError({MARKUP!r})\n"
    job += "f.__code__ = f.__code__.replace(co_name='<b>f', co_filename='<img src=x>')\nf()"
    run = here.run("-N 1", "python3", "-c", job, status=1).directory
    log = here.script("<img src=x>.log", (run / "logs/rank-0.err").read_text())
    for arguments in (["report", run], ["explain", log], ["compare", log, here.script("other", "fine\n")]):
        browser.open(page_of(here, *arguments))
        assert browser.ask("[window.hit, document.images.length, document.scripts.length]") == [None, 0, 1]
        assert "<img src=x" in browser.ask("document.body.innerText")
        assert "\x1b" not in here.call(*arguments).stdout
        fence = None
        for line in here.call(*arguments, "--format", "md").stdout.splitlines():
            if fence or line.endswith("`text"):
                fence = None if line == fence else fence or line.removesuffix("text")
            else:
                assert "<" not in line.replace("\\<", "") or (line[0] == "`" and line.count(line.split()[0]) == 2), line
        assert fence is None


def test_a_bundle_opens_and_a_redacted_one_names_nobody(lab):
    job = "import os, sys\nprint('on n2 at 10.77.0.2, as trainer, password=hunter22', sys.argv)\n"
    job += "os.environ['RANK'] == '1' and 1 / 0"
    run = lab.run("-H n1,trainer@n2", "python3", "-c", job, "--api-key", "opensesame", status=1)
    lab.call("report", run.directory, "--bundle", "whole.tgz")
    assert json.loads(lab.call("report", "whole.tgz", "--format", "json").stdout) == run.report
    assert "hunter22" in lab.call("logs", "whole.tgz").stdout
    assert "File exists" in lab.call("report", run.directory, "--bundle", "whole.tgz", status=2).stderr

    shown = lab.call("report", run.directory, "--bundle", "clean.tgz", "--redact", "--format", "html").stdout
    with tarfile.open(lab.work / "clean.tgz") as archive:
        content = "".join(archive.extractfile(member).read().decode() for member in archive)
    for word in ('"n2', " n2", "10.77.0.", "trainer", "hunter22", "opensesame"):
        assert word not in content and word not in shown, word
    verdict = json.loads(lab.call("report", "clean.tgz", "--format", "json").stdout)["verdict"]
    assert (verdict["class"], verdict["ranks"]) == ("exception", [1])
    assert f"on {verdict['hosts'][0].split('@')[-1]} at address-" in content


def test_a_bundle_writes_nothing_outside_its_folder(here):
    with tarfile.open(here.work / "bad.tgz", "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("run/../escaped"), io.BytesIO())
    assert "neither a run directory nor a bundle" in here.call("report", "bad.tgz", status=2).stderr
    assert os.listdir(here.work) == ["bad.tgz"]
