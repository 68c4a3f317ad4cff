"""Running Ray so that it calls nobody. Do so in a network namespace all the same."""

import shlex
import sys
import uuid

from tests.support.commands import BIN

HEAD = "10.77.0.1"  # node1 of the Slurm lab
_SMALL = "--num-cpus=0 --object-store-memory=80000000"
# `ray`, for a node that joins: that needs clusters switched on, and would then look up an address that it was given.
_JOINING_RAY = (
    "from ray._private import ray_constants, services; from ray.scripts.scripts import main; "
    "ray_constants.ENABLE_RAY_CLUSTER = True; services.node_ip_address_from_perspective = lambda _: '10.77.0.2'; main()"
)


def offline(home):
    """Return the variables that keep Ray from reporting usage, and from asking a cloud or a public name server."""
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    # Without clusters, Ray takes the loopback address where it is given none. That holds on Linux too.
    return {"HOME": str(home), "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


def submit_on_ray(lab, *drivers):
    """Submit a Ray cluster made of one srun for each of node1 and node2, and return the job's id.

    Each driver is a script with its arguments. Each node has a resource of its own name.
    """
    home = lab.home / uuid.uuid4().hex[:6]
    lab.output("mkdir", home)
    variables = shlex.join(f"{name}={value}" for name, value in offline(home).items())

    def start(node, *ray):
        place = f"--node-ip-address=10.77.0.{node} --resources='{{\"node{node}\": 8}}'"
        return f"srun -N1 -n1 -w node{node} {shlex.join(ray)} start --block {_SMALL} {place}"

    script = [
        f"export {variables} RAY_ADDRESS={HEAD}:6379 RAY_DEDUP_LOGS=0 RAY_TMPDIR=/dev/shm GLOO_SOCKET_IFNAME=eth0",
        f"{BIN}/ray get-auth-token --generate >/dev/null",
        f"{start(1, str(BIN / 'ray'))} --head --include-dashboard=false &",
        "until [ -e /dev/shm/ray/ray_current_cluster ]; do sleep 0.1; done",
        f"{start(2, sys.executable, '-c', _JOINING_RAY)} --address=$RAY_ADDRESS &",
        *(f"{shlex.join(map(str, [sys.executable, *driver]))} &" for driver in drivers),
        "wait",
    ]
    return lab.submit("\n".join(["rm -rf /dev/shm/ray", *script]), "-wnode[1-2]", "-n2")
