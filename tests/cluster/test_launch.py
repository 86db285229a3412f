"""Starting ranks."""

import json
import os
import socket

import pytest

from lab import system
from runs import until

PRINT = "import json, os, sys; print(json.dumps({**os.environ, 'argv': sys.argv[1:], 'cwd': os.getcwd()}))"


def seen_by_ranks(site, options, *arguments, **more):
    run = site.run(options, "python3", "-c", PRINT, *arguments, **more)
    return sorted((json.loads(line.split(" ", 1)[1]) for line in run.lines), key=lambda seen: int(seen["RANK"]))


def test_ranks_fill_the_hosts_in_order_with_torchruns_variables(lab):
    ranks = seen_by_ranks(lab, "-H n2:2,n1:1")
    names = ["RANK", "LOCAL_RANK", "GROUP_RANK", "LOCAL_WORLD_SIZE", "WORLD_SIZE", "GROUP_WORLD_SIZE"]
    assert ["".join(rank[name] for name in names) for rank in ranks] == ["000232", "110232", "201132"]
    assert {rank["TORCHELASTIC_USE_AGENT_STORE"] for rank in ranks} == {"False"}
    assert [rank.get("OMP_NUM_THREADS") for rank in ranks] == ["1", "1", None]
    assert {(rank["USER"], rank["cwd"]) for rank in ranks} == {("trainer", str(lab.work))}


def test_arguments_and_values_arrive_as_they_were(lab):
    words = ["two words", "", "$HOME;`id`", 'it\'s "so"', "a\nb", "--", "é"]
    values = {"A": "64(x2)", "B": '{"lr": [1, 2]}\n'}
    for hosts in ("", "-H n1,n2"):
        for rank in seen_by_ranks(lab, f"{hosts} -x A -x B -x C=a=b", *words, env=values):
            assert (rank["argv"], rank["A"], rank["B"], rank["C"]) == (words, values["A"], values["B"], "a=b")


def test_paths_are_forwarded_and_shown_but_other_variables_are_not(lab):
    values = {"VIRTUAL_ENV": "/v", "LD_LIBRARY_PATH": "/l", "NCCL_DEBUG": "INFO", "PRIVATE": "x"}
    [rank] = seen_by_ranks(lab, "-H n1", env=values)
    assert [rank.get(name) for name in values] == ["/v", "/l", "INFO", None]
    assert rank["PATH"] == lab.environment["PATH"]
    assert "LD_LIBRARY_PATH NCCL_DEBUG PATH VIRTUAL_ENV" in lab.call("run", "--dry-run", "true", env=values).stdout


def test_the_frameworks_variables_are_forwarded_and_their_tokens_are_not_stored(lab):
    names = [
        "HF_HOME",
        "HF_TOKEN",
        "WANDB_API_KEY",
        "NVSHMEM_DEBUG",
        "XLA_FLAGS",
        "TORCHINDUCTOR_CACHE_DIR",
        "HSA_XNACK",
    ]
    [rank] = seen_by_ranks(lab, "-H n1", env=dict.fromkeys(names, "x"))
    assert {rank.get(name) for name in names} == {"x"}
    [manifest] = lab.work.glob("run-*/manifest.json")
    assert set(names) - set(json.loads(manifest.read_text())["variables"]) == {"HF_TOKEN", "WANDB_API_KEY"}


def test_any_other_program_runs_under_watch_and_a_mistyped_command_does_not(here):
    assert here.call("--out", "run", "sh", "-c", "echo $0; exit 3", "--dry-run", status=3).stdout == "--dry-run\n"
    line = "accelerate launch --dry-run --hang-timeout 5m train.py"
    assert here.call(*line.split()).stdout == f"{here.program} watch --hang-timeout 5m -- accelerate launch train.py\n"
    for word in ("stauts", "kill"):
        assert f"there is no command '{word}'" in here.call(word, status=2).stderr
    assert "command not found: horovodrun" in here.call("horovodrun", "-np", "1", "true", status=127).stderr


@pytest.mark.parametrize(
    ("command", "status", "cause"),
    [
        (["only-here/tool"], 127, "command not found: only-here/tool"),
        (["python3", "only-here/job.py"], 127, "script not found"),
    ],
)
def test_a_command_that_one_node_lacks_starts_no_rank(lab, command, status, cause):
    lab.script("only-here/tool", "#!/bin/sh\ntouch started\n")
    lab.script("only-here/job.py", "open('started', 'w')\n")
    lab.start_sshd("n2", mounts=[f"-t tmpfs none {lab.work}/only-here"])
    run = lab.run("-H n1,n2", *command, status=status)
    assert f"cannot start on n2: {cause}" in run.errors
    assert "file system that all nodes share" in run.errors
    assert (run.verdict["class"], run.verdict["hosts"]) == ("environment", ["n2"])
    assert not (lab.work / "started").exists()


def test_a_missing_working_directory_is_named(lab):
    run = lab.run("-H n1,n2 --chdir /absent", "true", status=125)
    assert "cannot start on n1, n2: cannot enter the working directory /absent" in run.errors


def test_a_file_that_cannot_be_run_gives_126(here):
    (here.work / "job").write_text("true\n")
    assert "chmod +x" in here.run("", "./job", status=126).errors


def test_a_nodes_own_list_of_gpus_is_kept_and_counted(lab):
    lab.start_sshd("n2", variables="CUDA_VISIBLE_DEVICES=4,5")
    ranks = seen_by_ranks(lab, "-H n1,n2", env={"CUDA_VISIBLE_DEVICES": "0"})
    assert [(rank["CUDA_VISIBLE_DEVICES"], rank["LOCAL_RANK"]) for rank in ranks] == [
        ("0", "0"),
        ("4,5", "0"),
        ("4,5", "1"),
    ]


def test_two_jobs_on_the_same_nodes_get_different_ports(lab):
    runs = [lab.start("-H n1,n2", "python3", lab.jobs / "lockstep.py") for _ in range(2)]
    assert len({run.await_text("in step", 2).events("launched")[0]["event"]["master_port"] for run in runs}) == 2
    (lab.work / "finish").touch()
    for run in runs:
        run.wait(0)


def test_a_chosen_master_port_that_is_in_use_is_named(here):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        run = here.run(f"--master-port {port}", "true", status=125)
    assert f"cannot use the master port {port}" in run.errors
    assert run.verdict["class"] == "rendezvous"


def test_gloo_works_where_names_resolve_to_loopback_and_interfaces_differ(lab):
    for node in lab.nodes:
        lab.ip(node, "link add docker0 type bridge", "addr add 172.17.0.1/16 dev docker0", "link set docker0 up")
        hosts = lab.script(f"hosts-{node}", f"127.0.0.1 localhost\n127.0.1.1 {node}\n")
        if node == "n2":
            lab.ip(node, "link set eth0 down", "link set eth0 name fast7", "link set fast7 up")
        lab.start_sshd(node, mounts=[f"--bind {hosts} /etc/hosts"])
    program = "import os, torch.distributed as d; d.init_process_group('gloo'); d.barrier(); "
    program += "print(os.environ['MASTER_ADDR'], os.environ['GLOO_SOCKET_IFNAME']); d.destroy_process_group()"
    run = lab.run("-H n1,n2", "python3", "-c", program)
    assert run.lines == ["[n1:0] 10.77.0.1 eth0", "[n2:1] 10.77.0.1 fast7"]
    assert seen_by_ranks(lab, "-H n1,n2 -x GLOO_SOCKET_IFNAME=mine")[1]["GLOO_SOCKET_IFNAME"] == "mine"


def test_the_master_address_is_one_that_the_peers_can_reach(lab):
    system("ip", "-n", f"{lab.name}-n1", *f"link add data type veth peer name data netns {lab.name}-n2".split())
    for number, node in enumerate(lab.nodes, 1):
        lab.ip(node, f"addr add 10.88.0.{number}/24 dev data", "link set data up")
    lab.drop("n1", "ip saddr 10.77.0.2")
    ranks = seen_by_ranks(lab, "-H n1,n2")
    assert {(rank["MASTER_ADDR"], rank["GLOO_SOCKET_IFNAME"]) for rank in ranks} == {("10.88.0.1", "data")}


def test_nccl_is_left_to_prefer_an_infiniband_interface(lab):
    lab.ip("n2", "link add ib0 type veth peer name far", "addr add 10.88.0.2/24 dev ib0", "link set ib0 up")
    lab.ip("n2", "link set far up")
    assert [rank.get("NCCL_SOCKET_IFNAME") for rank in seen_by_ranks(lab, "-H n1,n2")] == ["=eth0", None]


def test_ranks_are_bound_to_no_processor(lab):
    run = lab.run("-H n1:2", "python3", "-c", "import os; print(sorted(os.sched_getaffinity(0)))")
    assert run.lines == [f"[n1:{rank}] {sorted(os.sched_getaffinity(0))}" for rank in (0, 1)]


def test_a_slurm_allocation_gives_the_hosts(lab):
    assert lab.run("", "hostname", env={"SLURM_JOB_NODELIST": "n[1-2]"}).lines == ["[n1:0] n1", "[n2:1] n2"]


def test_the_master_port_takes_no_connection_before_rank_0_does(lab):
    (lab.home / ".bashrc").write_text(f"[ $HOSTNAME = n1 ] || until [ -e {lab.work}/go ]; do sleep 0.05; done\n")
    run = lab.start("-H n1,n2 --master-port 23456", "true")
    # The agent opens its port for connect probes after it has reserved the master port.
    until(lambda: "rankwatch-agent" in system(*lab.on("n1", ["ss", "-Htlnp", "sport != 23456"])))
    assert not system(*lab.on("n1", ["ss", "-Htln", "sport = 23456"]))
    (lab.work / "go").touch()
    run.wait(0)
