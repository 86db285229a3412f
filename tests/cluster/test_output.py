"""The ranks' output, on the terminal and in the logs."""

import subprocess

from runs import until

WRITER = """
import os, sys
rank = os.environ["RANK"]
for number in range(4000):
    line = f"{number} {rank * (10000 if number % 100 == 0 else 50)}\\n".encode()
    os.write(1, line[:7])
    os.write(1, line[7:])
"""


def test_lines_arrive_whole_tagged_and_in_order(lab):
    lines = lab.run("-H n1:2,n2:2", "python3", "-c", WRITER).output.splitlines()
    assert len(lines) == 16000
    for rank in range(4):
        tag = f"[n{rank // 2 + 1}:{rank}] "
        expected = [f"{tag}{number} {str(rank) * (10000 if number % 100 == 0 else 50)}" for number in range(4000)]
        assert [line for line in lines if line.startswith(tag)] == expected


def test_the_last_words_of_a_crashed_rank_arrive(lab):
    run = lab.run("-H n1", "sh", "-c", "seq 20000; printf last; printf words >&2; kill -SEGV $$", status=139)
    assert run.output.endswith("[n1:0] 20000\n[n1:0] last\n")
    assert "[n1:0] words\n" in run.errors


def test_logs_are_byte_for_byte(here):
    run = here.run("-N 2", "sh", "-c", r"printf 'e%s' $RANK >&2; printf 'a\r\000\377\n%s' $RANK")
    assert here.call("logs", run.directory, "--rank", "1", text=False).stdout == b"a\r\0\xff\n1e1"
    assert "[localhost:0] e0\n" in here.call("logs", run.directory, text=False).stdout.decode(errors="replace")
    assert run.ask("logs", "--rank", "0")["ranks"][0]["stderr"] == "e0"
    assert "there is no rank 2" in here.call("logs", run.directory, "--rank", "2", status=2).stderr


def test_a_progress_bar_shows_before_its_line_ends(here):
    program = r"printf '\r1%%\r2%%'; until [ -e finish ]; do sleep 0.05; done; printf '\r100%%\n'"
    run = here.start("", "sh", "-c", program).await_text("[localhost:0] 2%\n")
    (here.work / "finish").touch()
    assert run.wait(0).output == "[localhost:0] 2%\n[localhost:0] 100%\n"


def test_a_terminal_that_reads_nothing_stalls_no_rank_and_loses_nothing(lab):
    run = lab.start("-H n1,n2", "sh", "-c", "seq 2000000; touch done-$RANK", stdout=subprocess.PIPE)
    until(lambda: len(list(lab.work.glob("done-*"))) == 2)
    assert run.process.communicate()[0].count(b"\n") == 4000000
    run.wait(0)


def test_a_reader_that_leaves_does_not_end_the_job(here):
    run = here.start("", "sh", "-c", "seq 200000; touch done", stdout=subprocess.PIPE)
    run.process.stdout.close()
    assert "the job goes on" in run.wait(0).errors
    assert (here.work / "done").exists()
