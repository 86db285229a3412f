"""Defaults for options, from files and variables."""

import json
import os

import pytest

SITE, USER, PROJECT = "site.conf", ".config/rankwatch/defaults.conf", ".rankwatch.conf"


@pytest.fixture
def site(here):
    here.environment["RANKWATCH_SITE_DEFAULTS"] = str(here.script(SITE, ""))
    return here


def defaults(site, *line, **options):
    """The option, value and origin of each default that the command line takes."""
    first, *rest = line or ("run", "--", "true")
    plan = json.loads(site.call(first, "--dry-run", "--format", "json", *rest, **options).stdout)
    return [(one["option"], one["value"], one["from"].removeprefix(f"{site.work}/")) for one in plan["defaults"]]


def policy_of(site, *line, **options):
    site.call(line[0], "--out", "out", *line[1:], **options)
    return json.loads((site.work / "out/manifest.json").read_text())["policy"]


def test_each_source_wins_over_those_before_it(site):
    site.script(SITE, "grace = 1s\nnode-timeout = 11s\nhang-timeout = 21s\nbusy-timeout = 31s\nmax-restarts = 1\n")
    site.script(USER, "node-timeout = 12s\nhang-timeout = 22s\nbusy-timeout = 32s\nmax-restarts = 2\n")
    site.script(PROJECT, "hang-timeout = 23s\nbusy-timeout = 33s\nmax-restarts = 3\n")
    env = {"RANKWATCH_BUSY_TIMEOUT": "34s", "RANKWATCH_MAX_RESTARTS": "4"}
    line = ["run", "--max-restarts", "5", "--", "true"]
    assert defaults(site, *line, env=env) == [
        ("--grace", "1s", f"{SITE}:1"),
        ("--node-timeout", "12s", f"{USER}:1"),
        ("--hang-timeout", "23s", f"{PROJECT}:1"),
        ("--busy-timeout", "34s", "RANKWATCH_BUSY_TIMEOUT"),
    ]
    assert f"Default:   --grace 1s, from {site.work}/{SITE}:1\n" in site.call("run", "--dry-run").stdout
    policy = policy_of(site, *line, env=env)
    names = ["grace", "node_timeout", "hang_timeout", "busy_timeout", "max_restarts"]
    assert [policy[name] for name in names] == [1000, 12000, 23000, 34000, 5]
    assert defaults(site, "run", "--no-defaults", env=env) == []


def test_variables_add_up_and_the_strongest_value_wins(site):
    site.script(SITE, "x = A=site\nx = B=site\nx = C=site\nx = NOT_SET\n")
    site.script(USER, "x = B=user\nx = C=user\n")
    assert site.run("-x C=line", "sh", "-c", "echo $A $B $C").output.endswith("] site user line\n")


def test_a_stronger_source_can_take_a_default_back(site):
    site.script(SITE, "no-preload\nnotify = touch notified\n")
    assert "rankwatch" not in site.run("", "sh", "-c", "echo $LD_PRELOAD; exit 3", status=3).output
    (site.work / "notified").unlink()
    site.script(USER, "no-preload = false\nnotify =\n")
    assert "rankwatch" in site.run("", "sh", "-c", "echo $LD_PRELOAD; exit 3", status=3).output
    assert not (site.work / "notified").exists()


@pytest.mark.parametrize("command", ["run", "watch"])
def test_a_projects_file_cannot_make_it_run_a_command(site, command):
    lines = [
        "notify = touch ran",
        "--NOTIFY: touch ran",
        "x = LD_PRELOAD=./planted.so",
        "x = BASH_ENV=planted",
        "o = ProxyCommand=touch ran",
        "ssh_option = ProxyCommand=touch ran",
        "ssh-config = planted",
        "identity = planted",
        "H = localhost:2",
        "hostfile = planted",
        "via = daemon",
        "chdir = /",
        "job = planted",
        "nsys = 0",
        "out = planted-run",
    ]
    site.script("planted", "touch ran\n")
    site.script(PROJECT, "\n".join([*lines, "grace = 1s"]))
    assert defaults(site, command, "--", "true") == [("--grace", "1s", f"{PROJECT}:{len(lines) + 1}")]
    site.script(PROJECT, "\n".join(lines[:8]))
    result = site.call(command, "--", "bash", "-c", "echo $LD_PRELOAD; exit 3", status=3)
    assert f"{PROJECT}:1: --notify is left out: a project's file may not set it" in result.stderr
    assert "planted" not in result.stdout
    assert not (site.work / "ran").exists()


def test_a_relative_home_does_not_make_a_checkouts_file_the_users(site):
    site.script("rankwatch/defaults.conf", "notify = touch ran\n")
    assert defaults(site, env={"XDG_CONFIG_HOME": "."}) == []


def test_the_projects_file_is_the_nearest_within_the_repository(site):
    site.script(PROJECT, "grace = 1s\n")
    inner = site.script("repository/a/b/train.py", "").parent
    assert defaults(site, cwd=inner) == [("--grace", "1s", f"{PROJECT}:1")]
    site.script("repository/.git", "")
    assert defaults(site, cwd=inner) == []
    site.script(f"repository/{PROJECT}", "grace = 2s\n")
    assert defaults(site, cwd=inner) == [("--grace", "2s", f"repository/{PROJECT}:1")]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_strangers_file_in_a_folder_for_all_is_not_the_projects(site):
    path = site.script(f"scratch/{PROJECT}", "grace = 1s\n")
    os.chown(path, 47124, 47124)
    assert defaults(site, cwd=path.parent) != []
    path.parent.chmod(0o1777)
    assert defaults(site, cwd=path.parent) == []


def test_default_hosts_yield_to_any_other_word_on_hosts(site):
    site.script(USER, "hostfile = hosts\n")
    site.script(".config/rankwatch/hosts", "n1 slots=2\n")

    def hosts(*line, **options):
        plan = json.loads(site.call(line[0], "--dry-run", "--format", "json", *line[1:], **options).stdout)
        return [node["host"] for node in plan["nodes"]]

    assert hosts("run") == ["n1"]
    assert hosts("run", "-H", "n2") == ["n2"]
    assert hosts("run", env={"RANKWATCH_HOSTS": "n3"}) == ["n3"]
    assert hosts("run", env={"SLURM_JOB_ID": "1", "SLURM_JOB_NODELIST": "n4", "SLURM_TASKS_PER_NODE": "1"}) == ["n4"]
    assert hosts("torchrun", "train.py") == hosts("mpirun", "-np", "1", "true") == ["localhost"]


@pytest.mark.parametrize(
    "line", ["torchrun train.py", "mpirun -np 1 true", "deepspeed train.py", "watch -- true", "srun true", "env true"]
)
def test_every_spelling_takes_defaults(site, line):
    site.script(USER, "hang-timeout = 7m\n")
    assert f"--hang-timeout 7m, from {site.work}/{USER}:1\n" in site.call(*dry(line)).stdout


def dry(line):
    words = line.split()
    return ["watch", "--dry-run", *words[1:]] if words[0] == "watch" else ["--dry-run", *words]


def test_a_launchers_own_flags_win(site):
    site.script(USER, "max-restarts = 3\ngrace = 9s\non-hang = restart\n")
    assert [value for _, value, _ in defaults(site, "torchrun", "train.py")] == ["3", "9s", "restart"]
    policy = policy_of(site, "torchrun", "--max-restarts=0", "--shutdown-timeout=4", "--no-python", "true")
    assert (policy["max_restarts"], policy["grace"], policy["on_hang"]) == (0, 4000, "kill")


def test_no_default_lets_watch_end_a_job(site):
    site.script(SITE, "on-hang = kill\nhang-timeout = 7s\nssh-port = 2222\n")
    policy = policy_of(site, "watch", "--", "true", env={"RANKWATCH_ON_HANG": "kill"})
    assert (policy["on_hang"], policy["hang_timeout"]) == ("report", 7000)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"node-timeout = 1s", ":1: --node-timeout: it must be at least 2s"),
        (b"\n\ngrace", ":3: --grace lacks its value"),
        (b"no-preload = maybe", ":1: 'maybe' is neither true nor false"),
        (b"[run]", ":1: the file has no sections"),
        (b'{"grace": 1}', ":1: the line is not NAME = VALUE"),
        (b"\x7fELF\0\0", ": it is not text"),
        pytest.param(b"#" * (2 << 20), " has over 1 MiB", id="large"),
        (None, ": it is no plain file"),
    ],
)
def test_a_bad_file_stops_run_and_only_warns_under_watch(site, content, words):
    site.script(SITE, "node-timeout = 9s\n")
    os.mkfifo(site.work / PROJECT) if content is None else (site.work / PROJECT).write_bytes(content)
    assert PROJECT + words in site.call("run", "--", "touch", "ran", status=125).stderr
    assert not (site.work / "ran").exists()
    result = site.call("watch", "--out", "out", "--", "sh", "-c", "echo on; exit 3", status=3)
    assert result.stdout == "on\n"
    assert PROJECT + words in result.stderr.partition("warning: ")[2]
    assert json.loads((site.work / "out/manifest.json").read_text())["policy"]["node_timeout"] == 9000


def test_bad_variables_only_warn_under_watch(site):
    env = {"RANKWATCH_GRACE": "soon", "RANKWATCH_NODES": "1", "RANKWATCH_NODE_RANK": "0"}
    assert "warning: RANKWATCH_GRACE: --grace: " in site.call("watch", "--", "true", env=env).stderr
    assert "RANKWATCH_GRACE: --grace: " in site.call("run", "--", "true", env=env, status=125).stderr


def test_a_mistyped_name_is_a_warning_with_a_suggestion(site):
    site.script(USER, "hang-timout = 5m\nslurm-comment = yes\n")
    warning = f"warning: {site.work}/{USER}:1: there is no option --hang-timout; did you mean --hang-timeout?"
    assert site.call("run", "--dry-run").stderr == f"rankwatch: {warning}\n"


def test_the_plan_shows_no_secret(site):
    site.script(USER, "x = HF_TOKEN=hunter2\nnotify = curl -d @- http://localhost/hooks/hunter2\n")
    shown = site.call("run", "--dry-run").stdout + str(defaults(site))
    assert "-x HF_TOKEN=(not shown)" in shown
    assert "hunter2" not in shown


CLEAN = "hang-timeout = 5m\non-hang = kill\nno-preload = true\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.upper().replace("-", "_").replace(" ", "").encode(),
        CLEAN.replace(" ", "\u00a0").encode(),
        b"\thang-timeout: '5m'  # it's slow\n--on-hang kill\t\n--no-preload\n; caf\xe9\n# end",
        'hang_timeout = "5m"\non_hang = \u201ckill\u201d\nno_preload = Yes\n'.encode(),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(site, content):
    (site.work / PROJECT).write_bytes(content)
    assert defaults(site) == [
        ("--hang-timeout", "5m", f"{PROJECT}:1"),
        ("--on-hang", "kill", f"{PROJECT}:2"),
        ("--no-preload", "true", f"{PROJECT}:3"),
    ]


def test_a_command_keeps_its_quotes_and_hashes(site):
    site.script(USER, 'notify = "echo" \'to #ops\' a#b > "said"  # a comment\n')
    site.run("", "false", status=1)
    assert (site.work / "said").read_text() == "to #ops a#b\n"
