"""`--exec`, `--match` and ranks in containers, on this host. Bubblewrap makes the containers and the odd hosts."""

import os
import shlex
import shutil
import sys
import uuid

import pytest

import stacktree
from stacktree.fanout import Request, Target, bundle, collect
from stacktree.fanout.pool import MAX_CONNECTING
from tests.agent.ranks import JOBS, PARKED, announced, found, functions, look, parked, python, view_of
from tests.support import BIN, require, run

pytestmark = pytest.mark.live


@pytest.fixture
def tag():
    """An argument that picks this test's job among all others on the host."""
    return f"--{uuid.uuid4().hex}"


@pytest.fixture
def bwrap():
    require("bwrap")
    command = ["bwrap", "--dev-bind", "/", "/"]
    require("user namespaces", run(*command, "--unshare-user", "true").returncode == 0)
    return command


def search(match, **options):
    return stacktree.attach(match=match, **{"samples": 1, "timeout": 60} | options)


def pids(ranks):
    return {rank: pid for rank, (_, pid) in ranks.items()}


def test_match_picks_one_of_two_jobs_and_never_merges_them(start_job, tag):
    def start(name, ranks, master):
        script = f'for rank in {ranks}; do RANK=$rank "$@" & done; wait'
        env = {"WORLD_SIZE": 8, "MASTER_PORT": 29500, "MASTER_ADDR": master}
        job = start_job("sh", "-c", script, "sh", *python("rank.py", "RANK", f"{tag}-{name}"), env=env)
        return parked(job, len(ranks.split()))

    first, second = start("first", "0 1 2", "a"), start("second", "4 5", "b")
    notebook = start_job(*python("rank.py", "NUMBER", tag), env={"NUMBER": 0})
    parked(notebook, 1)

    assert found(search(f"{tag}-s[e]cond")) == second
    both = search(tag)
    assert found(both) == first
    assert [note.split(", ")[1] for note in both.notes] == ["with ranks 4-5", "with Python processes of unknown rank"]


def test_two_mpi_jobs_are_told_apart_and_each_is_taken_whole(start_job, tag):
    require("mpiexec")
    programs = ["-n", 1, *python("rank.py", "PMI_RANK", tag), ":", "-n", 1, *python("rank.py", "PMI_RANK")]
    truths = [parked(start_job(BIN / "mpiexec", *programs), 2) for _ in range(2)]
    snapshot = search(tag)
    assert found(snapshot) in truths
    assert len(snapshot.notes) == 1


def test_no_match_is_an_error(tag):
    with pytest.raises(stacktree.StacktreeError, match=f"no Python process that matches '{tag}' on "):
        search(tag)


def test_no_shell_sees_the_pattern(start_job, tag, tmp_path):
    """The template joins its arguments for a shell, as ssh does."""
    truth = parked(start_job(*python("launcher.py", tag)), 1)
    pattern = f"{tag}|'\"$(touch {tmp_path}/touched)`!\n"
    snapshot = search(pattern, hosts="box", exec="""sh -c 'exec sh -c "$*"' {host}""")
    assert found(snapshot) == {0: ("box", truth[0][1])}
    assert not (tmp_path / "touched").exists()


def test_the_agent_is_not_in_the_command(start_job, tag, tmp_path):
    truth = parked(start_job(*python("launcher.py", tag)), 1)
    template = shlex.join(["sh", "-c", 'echo "$@" >>"$0"; exec "$@"', str(tmp_path / "audit.log")])
    assert pids(found(search(tag, exec=template, native=True))) == pids(truth)
    commands = (tmp_path / "audit.log").read_text().splitlines()
    assert len(commands) == 2
    assert max(map(len, commands)) < 2000


@pytest.mark.parametrize("redirection", ["</dev/null", "<&-"])
def test_a_command_that_passes_no_input_works(start_job, tag, redirection):
    truth = parked(start_job(*python("launcher.py", tag)), 1)
    snapshot = search(tag, exec=f"sh -c 'exec \"$@\" {redirection}' sh", native=True)
    assert pids(found(snapshot)) == pids(truth)
    assert snapshot.nodes[0].deep[0].view


def test_one_host_under_two_names_counts_once(start_job, tag):
    truth = parked(start_job(*python("launcher.py", tag)), 1)
    snapshot = search(tag, hosts="box,box-ib", exec="env NAME={host}")
    (node,) = snapshot.nodes
    assert found(snapshot) == {0: (node.host, truth[0][1])}
    (note,) = snapshot.notes
    assert f"are the same host. It is shown as {node.host}." in note


class TestOddHosts:
    """Each host has a PID namespace and a PATH of its own, so the agent finds no py-spy but those that we put there."""

    NO_INPUT = ("sh", "-c", 'exec "$@" </dev/null', "sh")

    @pytest.fixture
    def enter(self, start_job, bwrap, tmp_path):
        """The command that enters a host with one rank, and with `tmp_path` first on PATH."""
        require("root")
        ours = bundle.py_spy_path()
        installed = {ours, *filter(os.path.exists, [BIN / "py-spy", "/usr/bin/py-spy"])}
        hidden = [word for path in installed for word in ("--ro-bind", "/dev/null", os.path.realpath(path))]
        shutil.copy(ours, tmp_path / "real-py-spy")
        walls = [*bwrap, "--unshare-pid", "--as-pid-1", "--proc", "/proc", *hidden]
        host = start_job(*walls, *python("rank.py", "RANK"), env={"RANK": 0})
        host.wait_for_output(PARKED)
        (init,) = set(host.pids()) - {host.pid}
        return ["nsenter", f"--target={init}", "--pid", "--mount", "env", f"PATH={tmp_path}:/usr/bin:/bin"]

    @pytest.fixture
    def old_py_spy_log(self, tmp_path):
        """The host gets a py-spy 0.4.1, which makes this file when it reads a process."""
        script = tmp_path / "py-spy"
        script.write_text(
            '#!/bin/sh\n[ "$1" = --version ] && exec echo py-spy 0.4.1\n'
            f'touch {tmp_path}/used; exec {tmp_path}/real-py-spy "$@"\n'
        )
        script.chmod(0o755)
        return tmp_path / "used"

    def test_another_architecture_is_named(self, enter):
        with pytest.raises(stacktree.StacktreeError, match=f"our py-spy is built for {os.uname().machine}; install"):
            search(None, exec=shlex.join([*enter, "setarch", "linux32"]))

    def test_a_command_that_drops_stdin_cannot_deliver_py_spy(self, enter):
        with pytest.raises(stacktree.StacktreeError, match=r"passes no standard input.*add -i"):
            search(None, exec=shlex.join([*enter, *self.NO_INPUT]))

    def test_our_py_spy_is_preferred_to_an_older_one(self, enter, old_py_spy_log):
        assert functions(view_of(search(None, exec=shlex.join(enter)), 0))[-1] == "park"
        assert not old_py_spy_log.exists()

    @pytest.mark.parametrize("obstacle", [NO_INPUT, ("setarch", "linux32")], ids=["no-input", "architecture"])
    def test_an_older_py_spy_serves_where_ours_cannot(self, enter, old_py_spy_log, obstacle):
        assert functions(view_of(search(None, exec=shlex.join([*enter, *obstacle])), 0))[-1] == "park"
        assert old_py_spy_log.exists()

    def test_a_host_without_python_says_so(self, bwrap, tag):
        pythons = {os.path.realpath(path) for path in (sys.executable, "/usr/bin/python3") if os.path.exists(path)}
        hidden = [word for path in pythons for word in ("--ro-bind", "/dev/null", path)]
        template = [*bwrap, *hidden, "--unshare-pid", "--proc", "/proc", "env", "PATH=/usr/bin:/bin"]
        with pytest.raises(stacktree.StacktreeError, match=r"it has no Python 3\.9"):
            search(tag, exec=shlex.join(template))


def test_a_missing_program_is_an_error():
    with pytest.raises(stacktree.StacktreeError, match="Cannot run no-such-kubectl"):
        search("", hosts="a", exec="no-such-kubectl {host}")


def test_fan_out_is_bounded_and_progress_goes_on_while_hosts_are_silent(tmp_path):
    total = MAX_CONNECTING + 8
    template = shlex.join(["sh", "-c", 'touch "$0"; exec sleep 3600', f"{tmp_path}/{{host}}"])
    ticks = []

    def progress(done, hosts):
        ticks.append((done, hosts, len(os.listdir(tmp_path))))

    with pytest.raises(stacktree.StacktreeError, match=rf"and {total - 1} more nodes\): no answer in 2 s"):
        collect(Target(hosts=f"n[1-{total}]", exec=template), Request(samples=1, timeout=2), progress)
    assert [tick[:2] for tick in ticks].count((0, total)) > 1
    assert ticks[-1][:2] == (total, total)
    assert ticks[0][2] <= MAX_CONNECTING


@pytest.mark.parametrize("how", ["pid", "match"])
def test_ranks_in_containers_are_sampled_from_the_host(start_job, bwrap, tag, tmp_path, how):
    """Each has its own PID, mount and user namespace. Its Python and its script exist only inside."""
    inside = tmp_path / "inside"
    inside.mkdir()
    files = ["--tmpfs", inside, "--file", 3, inside / "job.py", "--perms", "0755", "--file", 4, inside / "python3"]
    walls = [*bwrap, "--unshare-all", "--proc", "/proc", *files, "--setenv", "PYTHONHOME", sys.base_prefix]
    copies = f"3<{shlex.quote(str(JOBS / 'rank.py'))} 4<{shlex.quote(sys.executable)}"
    script = f'for rank in 0 1; do RANK=$rank "$@" {copies} & done; wait'
    job = start_job("sh", "-c", script, "sh", *walls, inside / "python3", inside / "job.py", "RANK", tag, "busy")
    job.wait_for_output(PARKED, 2)
    assert set(pids(announced(job.output())).values()) == {2}

    snapshot = look(job.pid) if how == "pid" else search(tag)

    assert sorted(found(snapshot)) == [0, 1]
    assert set(pids(found(snapshot)).values()) < set(job.pids())
    for rank in (0, 1):
        main = view_of(snapshot, rank).threads[0]
        assert (functions(view_of(snapshot, rank))[-1], main.main, main.state) == ("park", True, "S")
        assert snapshot.sources[str(inside / "job.py")][main.frames[-1].line] == "time.sleep(3600)"
    assert not os.listdir(inside)


def test_exec_enters_pods_whose_first_process_is_the_rank(start_job, bwrap):
    """nsenter does what `kubectl exec` does. The pods have no py-spy, so it is sent."""
    require("root")
    walls = [*bwrap, "--unshare-pid", "--as-pid-1", "--proc", "/proc", "--ro-bind", "/dev/null", bundle.py_spy_path()]
    pods = [start_job(*walls, *python("rank.py", "RANK"), env={"RANK": rank, "WORLD_SIZE": 2}) for rank in (0, 1)]
    for pod in pods:
        pod.wait_for_output(PARKED)
    names = [str(*set(pod.pids()) - {pod.pid}) for pod in pods]
    snapshot = search(None, hosts=names, exec="nsenter --target {host} --pid --mount")
    assert found(snapshot) == {0: (names[0], 1), 1: (names[1], 1)}
    assert snapshot.job.whole
    assert functions(view_of(snapshot, 1))[-1] == "park"
