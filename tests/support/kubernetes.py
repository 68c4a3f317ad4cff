"""A real Kubernetes cluster on this machine, with `node1` and `node2`. See tests/lab/k8s-lab."""

import json
import os
import sys
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

from tests.support.commands import BIN, ROOT, STACKTREE, run
from tests.support.components import require
from tests.support.waiting import wait_for

SCRIPT = ROOT / "tests" / "lab" / "k8s-lab"
API_SERVER = "10.78.0.1"
NODE1 = "10.78.1.1"
SELECTOR = "job-name=llama"
_FIRST_START_SECONDS = 600  # it downloads Kubernetes


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.env = {"PATH": os.pathsep.join([str(folder / "bin"), str(BIN), *os.get_exec_path()])}

    def control(self, *arguments, **options):
        result = run("bash", SCRIPT, *arguments, env={"K8S_LAB_DIR": self.folder}, **options)
        assert result.returncode == 0, result.stderr

    @contextmanager
    def cut(self, node):
        """A context in which the node has no network."""
        self.control("cut", node)
        try:
            yield
        finally:
            self.control("mend", node)

    @contextmanager
    def namespace(self):
        namespace = Namespace(self, f"ml-{uuid.uuid4().hex[:8]}")
        namespace.kubectl("create", "namespace", namespace.name)
        namespace.kubectl("create", "serviceaccount", "llama")
        try:
            yield namespace
        finally:
            namespace.kubectl("delete", "jobs,pods", "--all", "--wait=false")


class Namespace:
    def __init__(self, cluster, name):
        self.cluster = cluster
        self.name = name
        self.target = ("--pods", SELECTOR, "--namespace", name)

    def kubectl(self, *arguments, **options):
        result = run("kubectl", f"--namespace={self.name}", *arguments, env=self.cluster.env, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def create(self, *objects):
        self.kubectl("create", "-f-", input=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))

    def log(self, pod):
        return run("kubectl", f"--namespace={self.name}", "logs", pod, env=self.cluster.env).stdout

    def wait_for_log(self, pod, text):
        wait_for(lambda: text in self.log(pod), lambda: f"{text!r} from {self.kubectl('describe', 'pods')}")

    def stacktree(self, *arguments, cwd):
        return run(STACKTREE, *arguments, env=self.cluster.env, cwd=cwd)


def pod(name, command, env=None, container=None, **spec):
    """A pod of the job. `container` and `spec` add to the fields of its container and its own."""
    variables = [{"name": key, "value": str(value)} for key, value in (env or {}).items()]
    main = {"name": "pytorch", "command": list(map(str, command)), "env": variables} | (container or {})
    defaults = {"serviceAccountName": "llama", "restartPolicy": "Never", "terminationGracePeriodSeconds": 0}
    spec = defaults | {"containers": [main]} | spec
    add_this_installation(spec)
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {"job-name": "llama"}},
        "spec": spec,
    }


def add_this_installation(spec, *more_folders):
    """The lab has no registry, so a pod gets an empty image with this machine's Python mounted into it."""
    container = spec["containers"][0]
    container |= {"image": "localhost/bare:lab", "imagePullPolicy": "Never"}
    folders = sorted({"/usr", str(ROOT), sys.prefix, sys.base_prefix, *map(str, more_folders)})
    for number, folder in enumerate(folders):
        spec.setdefault("volumes", []).append({"name": f"host{number}", "hostPath": {"path": folder}})
        container.setdefault("volumeMounts", []).append(
            {"name": f"host{number}", "mountPath": folder, "readOnly": True}
        )


@contextmanager
def started_cluster():
    for component in ("root", "micromamba", "ip", "nsenter"):
        require(component)
    cluster = Cluster(Path(tempfile.mkdtemp(prefix="k8s-", dir="/tmp")))
    try:
        cluster.control("up", timeout=_FIRST_START_SECONDS)
        yield cluster
    finally:
        cluster.control("down")
