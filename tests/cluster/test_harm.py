"""Observing must not change what a job's system calls, forks and signal handlers do."""

import signal
import subprocess

import pytest

from lab import system
from runs import stat_of, until


def compiled(site, source):
    program = site.work / source.stem
    system("cc", "-O0", "-pthread", "-o", program, source)
    return program


# Beside children, threads that sleep now and then are not held. Without any, all are.
@pytest.mark.heavy
@pytest.mark.parametrize("arguments", [[], ["children"]], ids=["alone", "beside children"])
def test_reading_stacks_changes_the_result_of_no_system_call(here, arguments):
    program = compiled(here, here.jobs / "checks_calls.c")
    with subprocess.Popen([program, *arguments], cwd=here.work, stdout=subprocess.PIPE, text=True) as alone:
        assert alone.stdout.readline() == "up\n"
        until(lambda: int(stat_of(alone.pid)[13]) > 100)  # a second in system calls
        (here.work / "finish").touch()
        assert (alone.stdout.read(), alone.wait()) == ("", 0)
    (here.work / "finish").unlink()

    run = here.start("--hang-timeout 0.1s", program, *arguments).await_text("up\n")
    seen = ""
    for _ in range(60):
        if run.process.poll() is None:
            seen += here.call("stacks", run.directory).stdout
    (here.work / "finish").touch()
    assert run.wait().lines == ["[localhost:0] up"]
    assert run.status == 0
    # This thread is nearly always running, so it was stopped for its stack.
    assert "read_random_bytes" in seen


# Each read takes most of a second, so `stacks` finds the program inside of one.
LONG_READS = """
    #include <fcntl.h>
    #include <signal.h>
    #include <stdio.h>
    #include <stdlib.h>
    #include <unistd.h>
    static volatile int was_signalled;
    static void note(int number) { was_signalled = number; }
    int main(void) {
      const long size = 200 << 20;
      char* buffer = malloc(size);
      const int random = open("/dev/urandom", O_RDONLY);
      signal(SIGUSR1, note);
      puts("up");
      fflush(stdout);
      while (!was_signalled) if (read(random, buffer, size) != size && !was_signalled) return 1;
    }
"""


def test_a_signal_reaches_a_thread_whose_call_we_are_completing(here):
    run = here.start("", compiled(here, here.script("reads.c", LONG_READS))).await_text("up\n")
    pid = run.pid_of(0)

    def is_traced_after_stacks():
        here.call("stacks", run.directory)
        with open(f"/proc/{pid}/status") as status:
            return "TracerPid:\t0\n" not in status.read()

    until(is_traced_after_stacks)
    run.process.send_signal(signal.SIGUSR1)
    run.wait(0)


@pytest.mark.heavy
def test_a_forked_child_inherits_no_lock_from_the_preloaded_library(here):
    run = here.start("", compiled(here, here.jobs / "forks_beside_threads.c")).wait()
    assert (run.status, run.output) == (0, "")


def test_a_handler_of_the_job_has_as_much_stack_as_without_us(here):
    source = """
        #include <signal.h>
        static void save(int number) {
          volatile char buffer[4 << 20];
          for (int i = sizeof buffer; i--;) buffer[i] = number;
        }
        int main(void) {
          sigaction(SIGUSR1, &(struct sigaction){.sa_handler = save, .sa_flags = SA_ONSTACK}, 0);
          return raise(SIGUSR1);
        }
    """
    here.run("", compiled(here, here.script("handler.c", source)), before=["prlimit", f"--stack={8 << 20}"])


def test_ranks_get_the_users_own_limit_on_open_files(here):
    run = here.run("", "sh", "-c", "ulimit -Sn", before=["prlimit", "--nofile=777:"])
    assert run.lines == ["[localhost:0] 777"]
