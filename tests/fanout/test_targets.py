"""Naming a job: host sets, host files, and flags that are wrong."""

import pytest

import stacktree
from stacktree.fanout.hosts import expand, read_hostfile


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("gpu[08-10]", ["gpu08", "gpu09", "gpu10"]),
        ("r[1-2]n[1,3],login", ["login", "r1n1", "r1n3", "r2n1", "r2n3"]),
        ("n[1-3]!n2", ["n1", "n3"]),
        ("b,a,b", ["b", "a"]),
        ("pod/trainer-0\npod/trainer-1\n", ["pod/trainer-0", "pod/trainer-1"]),
        ("me@10.0.0.[1-2] fe80::1%eth0", ["me@10.0.0.1", "me@10.0.0.2", "fe80::1%eth0"]),
    ],
)
def test_host_sets(text, hosts):
    assert expand(text) == hosts


@pytest.mark.parametrize(
    "content",
    [
        b"a slots=8\nb slots=8 max_slots=8\n",
        b"a:8\nb:8:ifhn=b-ib\n",
        b"a\na\nb\nb",
        b"\xef\xbb\xbf# the rack\r\n\r\n  a\t# first\r\nb\r\n",
    ],
    ids=["deepspeed", "hydra", "pbs", "windows"],
)
def test_host_files(tmp_path, content):
    (tmp_path / "hosts").write_bytes(content)
    assert read_hostfile(tmp_path / "hosts") == ["a", "b"]


@pytest.mark.parametrize(
    ("target", "complaint"),
    [
        ({"hosts": ""}, "names no host"),
        ({"hosts": []}, "names no host"),
        ({"hosts": "n[1-"}, "not a set of hosts"),
        ({"hosts": "n[3-1]"}, "not a set of hosts"),
        ({"hosts": "n[1-999999999999]"}, "more than 200,000 hosts"),
        ({"hosts": "r[1-999]n[1-999]"}, "more than 200,000 hosts"),
        ({"hosts": "-v"}, "not a host name"),
        ({"hosts": "a;b"}, "not a host name"),
        ({"hosts": "$(a)[1-2]"}, "not a"),
        ({"hostfile": "/nowhere"}, "Cannot read /nowhere"),
        ({"hostfile": "/dev/null"}, "names no host"),
        ({"hosts": "a", "hostfile": "b"}, "--hosts and --hostfile do not go together"),
        ({"job": 1, "pids": [1]}, "--job and --pid do not go together"),
        ({"job": 1, "via": "ssh", "srun_flags": ["-v"]}, "--via and --srun-flag do not go together"),
        ({"job": 1, "srun_flags": ["reboot"]}, "not a flag of srun"),
        ({"hosts": "a", "clusters": "b"}, "--clusters and --hosts do not go together"),
        ({"mpi": True, "exec": "env"}, "--mpi and --exec do not go together"),
        ({"hosts": "a", "via": "ssh"}, "--hosts and --via do not go together"),
        ({"pods": " "}, "--pods is empty"),
        ({"namespace": "ml"}, "need --pods"),
        ({"pods": "a=b", "job": 1}, "--job and --pods do not go together"),
        ({"via": "rsh"}, "Choose srun or ssh"),
        ({"match": "("}, "not a regular expression"),
        ({"exec": "env {host}"}, "no hosts are named"),
        ({"hosts": "a,b", "exec": "env"}, "Put {host}"),
        ({"job": 1, "exec": "env"}, "Put {host}"),
        ({"exec": "env 'a"}, "not a command line"),
        ({"exec": " "}, "is empty"),
        *[({"job": job}, "not a Slurm job id") for job in ("", "abc", "1;2", "1_", "-1", "1.2.3", "1,2")],
    ],
)
def test_a_wrong_target_is_a_usage_error(target, complaint):
    with pytest.raises(stacktree.UsageError) as caught:
        stacktree.attach(**target)
    assert complaint in str(caught.value)
    assert caught.value.remedy
