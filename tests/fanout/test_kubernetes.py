"""`--pods` on a real Kubernetes cluster."""

import json
import shlex
import sys
from itertools import dropwhile
from pathlib import Path

import pytest

import stacktree
from tests.agent.ranks import attach_in
from tests.support import BIN, ROOT, STACKTREE, require, run, wait_for
from tests.support.kubernetes import API_SERVER, NODE1, SELECTOR, add_this_installation, pod, started_cluster
from tests.support.ray import submit_on_ray

pytestmark = [pytest.mark.live, pytest.mark.lab, pytest.mark.xdist_group("kubernetes")]

JOBS = Path(__file__).with_name("jobs")
BRIEF = ("--samples", 2, "--interval", 0.2)
WATCH = ("--stall=2", "--samples=2", "--interval=0.2")


@pytest.fixture(scope="module")
def kubernetes():
    with started_cluster() as cluster:
        yield cluster


@pytest.fixture
def ml(kubernetes):
    with kubernetes.namespace() as namespace:
        yield namespace


def light_rank(rank, *arguments, world=3, **spec):
    command = [sys.executable, JOBS / "light_rank.py", *arguments]
    return pod(f"llama-{rank}", command, {"RANK": rank, "WORLD_SIZE": world}, **{"nodeName": "node1"} | spec)


def start(ml, *pods):
    ml.create(*pods)
    for created in pods:
        ml.wait_for_log(created["metadata"]["name"], "ready")


def report_of(ml, tmp_path, *flags):
    return ml.stacktree("attach", *ml.target, *BRIEF, "--format=json", *flags, cwd=tmp_path).json()


def test_the_same_hung_job_has_the_same_verdict_through_slurm_ray_and_kubernetes(ml, lab, tmp_path):
    require("torch")
    require("ray")
    command = [sys.executable, JOBS / "stuck_loader.py"]
    env = {"WORLD_SIZE": 3, "MASTER_ADDR": NODE1, "MASTER_PORT": 23456, "GLOO_SOCKET_IFNAME": "eth0"}
    ml.create(
        pod("llama-0", command, env | {"RANK": 0}, nodeName="node1", hostNetwork=True),  # the lab has no DNS
        pod("llama-1", command, env | {"RANK": 1}, nodeName="node1"),
        pod("llama-2", command, env | {"RANK": 2}, nodeName="node2"),
    )
    variables = "RANK=$SLURM_PROCID WORLD_SIZE=3 MASTER_ADDR=node1 MASTER_PORT=23456"
    script = shlex.join(["srun", "sh", "-c", f'{variables} exec "$@"', "sh", *map(str, command)])
    job = lab.submit(script, "-wnode[1-3]")
    ray_job = submit_on_ray(lab, [JOBS / "ray_ranks.py", command[-1]])
    lab.wait_for_log(job, "step 3", 3)
    lab.wait_for_log(ray_job, "step 3", 3)
    for rank in range(3):
        ml.wait_for_log(f"llama-{rank}", "step 3")

    def essence(report):
        verdict = [report["verdict"][key] for key in ("status", "kind", "confidence", "suspects")]
        return verdict, [(group["ranks"], group["state"], from_script(group["frames"])) for group in report["classes"]]

    def from_script(frames):
        return list(dropwhile(lambda frame: not frame["file"].endswith("stuck_loader.py"), frames))

    in_pods = report_of(ml, tmp_path)
    assert essence(in_pods) == essence(attach_in(lab, "--job", job, *BRIEF)[1])
    assert essence(in_pods) == essence(attach_in(lab, "--job", ray_job, *BRIEF)[1])
    assert all(frames for _, _, frames in essence(in_pods)[1])
    assert essence(in_pods)[0] == ["hung", "straggler", "high", "2"]
    assert in_pods["verdict"]["hosts"] == "llama-2"


class TestLockedDownPods:
    """No root, no capabilities, a read-only root, no py-spy, and a sidecar that comes first."""

    @pytest.fixture(scope="class")
    @classmethod
    def ml(cls, kubernetes):
        def locked_down(rank, *arguments, **spec):
            security = {"runAsUser": 1000, "readOnlyRootFilesystem": True, "capabilities": {"drop": ["ALL"]}}
            no_py_spy = {"name": "null", "mountPath": str(BIN / "py-spy")}
            container = {"securityContext": security, "volumeMounts": [no_py_spy]}
            volumes = [{"name": "null", "hostPath": {"path": "/dev/null"}}]
            made = light_rank(rank, *arguments, world=2, container=container, volumes=volumes, **spec)
            sidecar = {"name": "proxy", "image": "localhost/busybox:lab", "command": ["sleep", "3600"]}
            made["spec"]["containers"].insert(0, sidecar)
            made["metadata"]["annotations"] = {"kubectl.kubernetes.io/default-container": "pytorch"}
            return made

        with kubernetes.namespace() as namespace:
            start(namespace, locked_down(0), locked_down(1, "stuck", nodeName="node2"))
            yield namespace

    def test_attach_names_the_pod(self, ml, tmp_path):
        result = ml.stacktree("attach", *ml.target, *BRIEF, cwd=tmp_path)
        assert result.stdout.startswith("HUNG  job llama, 2 of 2 ranks"), result
        assert "Look at rank 1 on llama-1 (node node2, pid 1)." in result.stdout

    def test_the_advised_command_runs(self, ml, tmp_path):
        advice = shlex.split(report_of(ml, tmp_path)["verdict"]["next_steps"][0])
        result = run(*advice, *BRIEF, env=ml.cluster.env, cwd=tmp_path)
        assert (result.returncode, "libc.so" in result.stdout) == (0, True), result

    def test_the_function(self, ml, monkeypatch):
        monkeypatch.setenv("PATH", ml.cluster.env["PATH"])
        snapshot = stacktree.attach(pods=SELECTOR, namespace=ml.name, container="pytorch", samples=1)
        assert [(node.host, process.rank) for node, process in snapshot.processes()] == [("llama-0", 0), ("llama-1", 1)]

    def test_why_slow(self, ml, tmp_path):
        result = ml.stacktree("why-slow", *ml.target, "--duration=1", cwd=tmp_path)
        assert (result.returncode, "llama-1" in result.stdout) == (0, True), result

    def test_check_access(self, ml, tmp_path):
        assert ml.stacktree("check", "access", *ml.target, cwd=tmp_path).stdout.startswith("PASSED")
        result = ml.stacktree("check", "access", *ml.target, "--container=proxy", cwd=tmp_path)
        assert (result.returncode, "no Python" in result.stdout) == (3, True), result

    def test_check_access_names_the_missing_rights(self, ml, tmp_path):
        ml.kubectl("create", "role", "look", "--verb=get,list", "--resource=pods")
        ml.kubectl("create", "rolebinding", "look", "--role=look", "--user=guest")
        wrapper = tmp_path / "kubectl"
        wrapper.write_text(f'#!/bin/sh\nexec {ml.cluster.folder}/bin/kubectl --as=guest "$@"\n')
        wrapper.chmod(0o755)
        result = run(STACKTREE, "check", "access", *ml.target, env={"PATH": f"{tmp_path}:/usr/bin:/bin"})
        assert (result.returncode, "create pods/exec" in " ".join(result.stdout.split())) == (3, True), result

    def test_a_template_without_input_is_told_to_add_it(self, ml, tmp_path):
        template = f"kubectl exec -n {ml.name} {{host}} -c pytorch --"
        assert "add -i" in ml.stacktree("attach", "--hosts=pod/llama-0", "--exec", template, cwd=tmp_path).stderr

    @pytest.mark.parametrize(
        ("flags", "complaint"),
        [
            (["--pods=job-name=other"], "No pod in namespace ml-"),
            (["--pods=a=b=c"], "kubectl failed"),
            (["--container=trainer"], "Their containers: proxy, pytorch."),
        ],
    )
    def test_a_wrong_target(self, ml, tmp_path, flags, complaint):
        result = ml.stacktree("attach", *ml.target, *flags, cwd=tmp_path)
        assert (complaint in result.stderr, result.stderr.count("\n")) == (True, 1), result

    def test_the_manifest_watches_from_inside_the_cluster(self, ml):
        manifest = (ROOT / "launchers/watch-pods.yaml").read_text().replace("YOUR-JOB", "llama").replace("10m", "2s")
        rights, _, job = manifest.rpartition("---")
        ml.kubectl("apply", "-f-", input=rights)
        job = json.loads(ml.kubectl("create", "--dry-run=client", "-ojson", "-f-", input=job))
        spec = job["spec"]["template"]["spec"]
        tools = (ml.cluster.folder / "tools/conda").resolve()
        add_this_installation(spec, tools)
        # Without kube-proxy, the API server has only its own address.
        env = {"PATH": f"{BIN}:{tools}/bin", "KUBERNETES_SERVICE_HOST": API_SERVER, "KUBERNETES_SERVICE_PORT": "6443"}
        spec["containers"][0]["env"] = [{"name": name, "value": value} for name, value in env.items()]
        spec["terminationGracePeriodSeconds"] = 0
        ml.create(job)
        log = "job/stacktree-watch"
        wait_for(lambda: "Look at rank 1 on llama-1" in ml.log(log), lambda: ml.log(log))


@pytest.mark.parametrize(("user", "remedy"), [(0, "add SYS_PTRACE to"), (1000, "run the container as root")])
def test_a_refusal_has_a_remedy_for_pods(ml, tmp_path, user, remedy):
    start(ml, light_rank(0, "undumpable", world=1, container={"securityContext": {"runAsUser": user}}))
    result = ml.stacktree("check", "access", *ml.target, "--format=json", cwd=tmp_path)
    (problem,) = result.json()["problems"]
    assert (result.returncode, problem["kind"]) == (3, "ptrace")
    assert remedy in problem["message"]


class TestAMissingPod:
    """Ranks 0 and 1 wait for rank 2."""

    @pytest.fixture(scope="class")
    @classmethod
    def waiting(cls, kubernetes):
        with kubernetes.namespace() as namespace:
            start(namespace, light_rank(0), light_rank(1))
            yield namespace

    @pytest.fixture
    def ml(self, waiting):
        yield waiting
        waiting.kubectl("delete", "pod", "llama-2", "--force")

    def state_of_third(self, ml, path):
        return ml.kubectl("get", "pod", "llama-2", f"-ojsonpath={{.status.{path}}}")

    def create_with_status(self, ml, status):
        """The lab has no memory limits. No kubelet gets this pod, so its status stays as we set it."""
        ml.create(light_rank(2, nodeName=None, schedulerName="nobody"))
        ml.kubectl("patch", "pod", "llama-2", "--subresource=status", "--patch", json.dumps({"status": status}))

    def check(self, ml, tmp_path, kind, words):
        verdict = report_of(ml, tmp_path, "--timeout=4")["verdict"]
        assert (verdict["status"], verdict["kind"]) == ("hung", kind)
        assert (verdict["suspects"], verdict["hosts"]) == ("2", "llama-2")
        assert words in verdict["summary"]
        (command,) = [step for step in verdict["next_steps"] if step.startswith("kubectl")]
        assert run(*shlex.split(command), env=ml.cluster.env).returncode == 0
        return verdict

    def test_pending(self, ml, tmp_path):
        ml.create(light_rank(2, nodeName=None, container={"resources": {"limits": {"nvidia.com/gpu": 8}}}))
        wait_for(lambda: self.state_of_third(ml, "conditions"))
        verdict = self.check(ml, tmp_path, "rendezvous", "Unschedulable: 0/2 nodes are available")
        assert "Insufficient nvidia.com/gpu" in verdict["summary"]

    def test_failed(self, ml, tmp_path):
        ml.create(pod("llama-2", [sys.executable, "-c", "exit(7)"], nodeName="node1"))
        wait_for(lambda: self.state_of_third(ml, "phase") == "Failed")
        self.check(ml, tmp_path, "dead-rank", "llama-2 on node node1 has failed (Error: exit code 7)")

    def test_killed_for_memory(self, ml, tmp_path):
        container = {"name": "pytorch", "state": {"terminated": {"reason": "OOMKilled", "exitCode": 137}}}
        self.create_with_status(ml, {"phase": "Failed", "containerStatuses": [container]})
        self.check(ml, tmp_path, "out-of-memory", "(OOMKilled)")

    def test_evicted_until_it_is_replaced(self, ml, tmp_path):
        self.create_with_status(ml, {"phase": "Failed", "reason": "Evicted", "message": "The node was low on memory."})
        self.check(ml, tmp_path, "dead-rank", "was evicted (Evicted: The node was low on memory)")
        replacement = light_rank(2, "stuck")
        replacement["metadata"]["name"] = "llama-2-new"
        start(ml, replacement)
        verdict = report_of(ml, tmp_path)["verdict"]
        ml.kubectl("delete", "pod", "llama-2-new")
        assert (verdict["kind"], verdict["hosts"]) == ("straggler", "llama-2-new")

    def test_on_a_lost_node(self, ml, tmp_path):
        start(ml, light_rank(2, nodeName="node2"))
        ready = 'conditions[?(@.type=="Ready")].status'
        wait_for(lambda: self.state_of_third(ml, ready) == "True")
        with ml.cluster.cut("node2"):
            wait_for(lambda: self.state_of_third(ml, ready) == "False")
            verdict = self.check(ml, tmp_path, "unreachable", "NodeNotReady")
        assert verdict["exclude"] == "node2"


def test_watch_waits_for_pods_follows_a_new_one_and_ends_with_them(ml, tmp_path, start_job):
    gated = {"nodeName": None, "schedulingGates": [{"name": "example.com/queue"}]}
    ml.create(light_rank(0, world=2, **gated), light_rank(1, "stuck", world=2, **gated))
    watch = start_job(STACKTREE, "watch", *ml.target, *WATCH, env=ml.cluster.env)
    watch.wait_for_output("Watching")
    for name in ("llama-1", "llama-0"):
        ml.kubectl("patch", "pod", name, "--type=merge", '--patch={"spec": {"schedulingGates": null}}')
    watch.wait_for_output("Look at rank 1 on llama-1")

    ml.kubectl("delete", "pod", "llama-1")
    replacement = light_rank(1, "stuck", world=2)
    replacement["metadata"]["name"] = "llama-1-new"
    ml.create(replacement)
    watch.wait_for_output("Look at rank 1 on llama-1-new")

    ml.kubectl("delete", "pods", "--all")
    assert watch.wait() == 0
