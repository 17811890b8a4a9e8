"""Real torchrun and mpirun, across two network namespaces that share nothing but a link between them."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from conftest import BUILD, TESTBED, Program, require, require_namespaces
from processes import children, state_and_parent, wait_until
from wheels import install_wheel

PROGRAM = BUILD / "bin/stridecheck"
ADDRESSES = {"first": "192.0.2.1", "second": "192.0.2.2"}
ENDLESS = "run --subject safe --time 200 --seed 1 --deadline 5 --json report.json"


class Cluster:
    """Each host has its own name, folder and temporary folder."""

    def __init__(self, folder, stack):
        self.folder, self.stack, self.holders = folder, stack, {}
        self.variables = {"OMP_NUM_THREADS": "1"}
        for name in ADDRESSES:
            (folder / name).mkdir()
            command = ["unshare", "--net", "--uts", "sh", "-c", f"hostname {name} && echo && read _"]
            holder = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
            holder.stdout.readline()
            self.holders[name] = holder.pid
        self.namespaces = {os.readlink(f"/proc/{pid}/ns/net"): name for name, pid in self.holders.items()}
        stack.callback(self.end_all)
        self.ip("first", f"link add wire type veth peer name wire netns {self.holders['second']}")
        for name, address in ADDRESSES.items():
            for arguments in (f"address add {address}/24 dev wire", "link set wire up", "link set lo up"):
                self.ip(name, arguments)
        (folder / "hosts").write_text("127.0.0.1 localhost\n" + "".join(f"{a} {n}\n" for n, a in ADDRESSES.items()))

    def entering(self, host):
        names = 'mount --bind "$0" /etc/hosts && exec "$@"'
        enter = ["nsenter", "--net", "--uts", f"--target={self.holders[host]}", "unshare", "--mount"]
        return [*enter, "sh", "-c", names, str(self.folder / "hosts")]

    def ip(self, host, arguments):
        subprocess.run(["nsenter", "--net", f"--target={self.holders[host]}", "ip", *arguments.split()], check=True)

    def start(self, host, *command, **variables):
        environment = Program(self.folder / host).environment | self.variables | variables
        options = {"cwd": self.folder / host, "env": environment, "stderr": subprocess.STDOUT}
        with (self.folder / f"{host}.log").open("a") as log:
            return subprocess.Popen([*self.entering(host), *map(str, command)], stdout=log, **options)

    def torchrun(self, program, arguments, each=1, python=sys.executable, form="--no-python"):
        options = f"--nnodes 2 --nproc-per-node {each} --master-addr first {form} --node-rank".split()
        command = (python, "-m", "torch.distributed.run", *options)
        return [self.start(host, *command, node, program, *arguments) for node, host in enumerate(ADDRESSES)]

    def mpirun(self, program, arguments):
        shell = self.folder / "remote-shell"
        entry = " ".join(f"'{word}'" for word in self.entering("second"))
        shell.write_text(f'#!/bin/sh\nshift\nexec {entry} sh -c "$*"\n')
        shell.chmod(0o755)
        options = "--allow-run-as-root --host first,second -x MASTER_ADDR=first --prtemca plm_ssh_agent"
        return self.start("first", require(TESTBED / "mpirun"), *options.split(), shell, program, *arguments)

    def as_srun(self, arguments, hosts=tuple(ADDRESSES), program=PROGRAM, **variables):
        """With srun's variables, and no launcher to end the job when one process ends."""
        variables |= {"SLURM_STEP_NUM_TASKS": "2", "MASTER_ADDR": "first"}
        return [
            self.start(host, program, *arguments.split(), SLURM_PROCID=str(index), **variables)
            for index, host in enumerate(hosts)
        ]

    def log(self, host):
        return (self.folder / f"{host}.log").read_text()

    def report(self):
        assert not list(self.folder.glob("second/*.json"))
        return json.loads((self.folder / "first/report.json").read_text())

    def processes(self):
        """By id, the host of each that runs in our namespaces."""
        found = {}
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                found[int(entry.name)] = self.namespaces.get(os.readlink(entry / "ns/net"))
        return {pid: host for pid, host in found.items() if host and pid not in self.holders.values()}

    def end_all(self):
        for pid in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def wait_for_cases(self, server):
        wait_until(lambda: any(children(agent) for agent in children(server.pid)))
        time.sleep(2)

    def assert_empty(self):
        wait_until(lambda: all(state_and_parent(pid)[0] == "Z" for pid in self.processes()))


@pytest.fixture
def cluster(tmp_path):
    require_namespaces()
    require(Path("/sbin/ip"))
    with contextlib.ExitStack() as stack:
        yield Cluster(tmp_path, stack)


@pytest.fixture(scope="module")
def wheel_commands(tmp_path_factory):
    return install_wheel(tmp_path_factory.mktemp("wheel"))


def test_torchrun_spreads_the_ranks_and_one_process_reports(cluster):
    arguments = "run --subject safe --subject libtorch --cases 40 --seed 1 --json report.json".split()
    assert [node.wait(200) for node in cluster.torchrun(PROGRAM, arguments, each=2)] == [0, 0], cluster.log("first")
    report = cluster.report()
    assert report["cases"] == 7 * 40
    assert {run["placement"] for run in report["runs"]} == {"4 ranks on the CPU; across 2 hosts: first, second"}
    assert (cluster.log("first").count("PASSED"), cluster.log("second").count("PASSED")) == (1, 0)
    cluster.assert_empty()


def test_under_mpirun_a_crash_on_the_other_host_is_a_verdict_and_the_run_goes_on(cluster):
    (cluster.folder / "first/fragile.py").write_text(
        "import os, socket, torch, torch.distributed as dist\n"
        "def broadcast(tensor, src):\n"
        "    if tensor.dim() == 0 and socket.gethostname() == 'second':\n"
        "        os.abort()\n"
        "    packed = torch.empty(tensor.numel(), dtype=tensor.dtype)\n"
        "    packed.view(tensor.shape).copy_(tensor)\n"
        "    dist.broadcast(packed.view(torch.uint8), src)\n"
        "    if dist.get_rank() != src:\n"
        "        tensor.copy_(packed.view(tensor.shape))\n"
    )
    arguments = "run --subject python:fragile.py --cases 60 --seed 1 --json report.json".split()
    assert cluster.mpirun(PROGRAM, [*arguments, "--python", sys.executable]).wait(200) == 1, cluster.log("first")
    report = cluster.report()
    assert [(f["verdict"], f["trigger"], f["rank"]) for f in report["findings"]] == [("crash", ["scalar"], 1)]
    assert report["cases"] == 60
    cluster.assert_empty()


@pytest.mark.parametrize("launcher", ["torchrun --no-python", "torchrun -m", "mpirun", "srun"])
def test_the_wheel_spreads_the_ranks_and_one_process_reports(cluster, wheel_commands, launcher):
    # The command must find its own Python without help.
    cluster.variables["STRIDECHECK_PYTHON"] = ""
    command, python = wheel_commands / "stridecheck", wheel_commands / "python"
    arguments = "run --subject ddp --suite sharding --cases 6 --seed 1 --json report.json"
    start = {
        "torchrun --no-python": lambda: cluster.torchrun(command, arguments.split(), python=python),
        "torchrun -m": lambda: cluster.torchrun("stridecheck", arguments.split(), python=python, form="-m"),
        "mpirun": lambda: [cluster.mpirun(command, arguments.split())],
        "srun": lambda: cluster.as_srun(arguments, program=command),
    }[launcher]
    assert {process.wait(200) for process in start()} == {0}, cluster.log("first")
    report = cluster.report()
    assert report["verdicts"]["match"] > 0
    assert {run["placement"] for run in report["runs"]} == {"2 ranks on the CPU; across 2 hosts: first, second"}
    assert cluster.log("first").count("PASSED") == 1
    cluster.assert_empty()


def test_a_consumers_catch2_binary_runs_under_torchrun(cluster):
    nodes = cluster.torchrun(BUILD / "bin/example_subjects", ["--success", "my broadcast*"])
    assert [node.wait(200) for node in nodes] == [0, 0], cluster.log("first")
    assert "across 2 hosts" in cluster.log("first")
    assert ["All tests passed" in cluster.log(host) for host in ADDRESSES] == [True, False]


def test_a_consumers_googletest_binary_runs_under_mpirun(cluster):
    assert cluster.mpirun(require(BUILD / "bin/example_gtest_subject"), []).wait(200) == 0, cluster.log("first")
    assert cluster.log("first").count("PASSED") == 1


@pytest.mark.parametrize(("subject", "engine"), [("fsdp2", {}), ("deepspeed", {"stage": 2})])
def test_a_checkpoint_needs_no_shared_folder(cluster, subject, engine):
    pytest.importorskip("deepspeed" if subject == "deepspeed" else "torch")
    case = {"operation": "train", "layers": [{}], "steps": [{}, {}], "momentum": 0.5, "resume": {}, "engine": engine}
    stored = {"format": 1, "suite": "checkpoint", "subject": subject, "case": case}
    (cluster.folder / "first/case.json").write_text(json.dumps(stored))
    assert [each.wait(200) for each in cluster.as_srun("replay case.json --json report.json")] == [0, 0]
    assert cluster.report()["verdicts"]["match"] == 1


@pytest.mark.parametrize("loss", ["its process has ended", "no answer for"])
def test_a_lost_host_ends_the_run_with_the_report_so_far_and_no_finding(cluster, loss):
    driver, server = cluster.as_srun(ENDLESS)
    cluster.wait_for_cases(server)
    server.kill() if "ended" in loss else cluster.ip("second", "link set wire down")
    assert driver.wait(60) == 2
    report = cluster.report()
    assert f"lost the host second (192.0.2.2): {loss}" in report["runs"][0]["problem"]
    assert report["cases"] > 0
    assert report["findings"] == []
    server.kill()
    cluster.assert_empty()


@pytest.mark.parametrize("launcher", ["torchrun", "mpirun"])
def test_a_host_that_dies_under_a_launcher_leaves_the_report_so_far(cluster, launcher):
    getattr(cluster, launcher)(PROGRAM, ENDLESS.split())
    wait_until(lambda: "collectives on safe:" in cluster.log("first"))
    for pid in [pid for pid, host in cluster.processes().items() if host == "second"]:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    cluster.assert_empty()
    report = cluster.report()
    assert report["interrupted"] or "lost the host second" in report["runs"][0]["problem"]
    assert report["cases"] > 0
    assert report["findings"] == []


def test_the_other_hosts_end_when_the_first_process_is_killed(cluster):
    driver, server = cluster.as_srun(ENDLESS)
    cluster.wait_for_cases(server)
    driver.kill()
    cluster.assert_empty()


@pytest.mark.parametrize("edition", ["full", "wheel"])
def test_a_process_that_never_comes_is_named(cluster, request, edition):
    program = PROGRAM if edition == "full" else request.getfixturevalue("wheel_commands") / "stridecheck"
    (driver,) = cluster.as_srun(ENDLESS, hosts=["first"], program=program, STRIDECHECK_JOIN_TIME="1")
    assert driver.wait(60) == 2
    assert "for want of process 1" in cluster.log("first")
