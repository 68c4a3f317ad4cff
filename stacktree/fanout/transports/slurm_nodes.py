"""What Slurm knows about the nodes of a job: their GPUs and their addresses."""

from __future__ import annotations

import re

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet

from stacktree.fanout.transports.slurm_client import SlurmClient

_SHARE = re.compile(r" Nodes=(?P<nodes>\S+) CPU_IDs=\S* Mem=\S* GRES=(?P<gres>\S*)")
_GPU_COUNT = re.compile(r"(?:^|,)gpu(?::[^:(),]+)?(?::|\(CNT:)([0-9]+)(?=[(),]|$)")
_ADDRESSES = re.compile(r"NodeName=(\S+) .*?NodeAddr=(\S+) NodeHostName=(\S+)")


def expand(nodes: str) -> list[str]:
    return list(NodeSet(nodes, resolver=RESOLVER_NOGROUP))


def gpus_by_node(client: SlurmClient, raw_id: str) -> dict[str, int]:
    """Return how many GPUs the job holds on each of its nodes."""
    counts = {}
    for line in client.ask("scontrol", "--all", "--details", "--oneliner", "show", "job", raw_id):
        if line.startswith(f"JobId={raw_id} "):  # other array tasks and components are listed too
            for share in _SHARE.finditer(line):
                counts.update(dict.fromkeys(expand(share["nodes"]), count_gpus(share["gres"])))
    return counts


def count_gpus(gres: str) -> int:
    """Return 5 for `gpu:a100:4(IDX:0-3),gpu:t4:1(IDX:4),nic:2`."""
    return sum(map(int, _GPU_COUNT.findall(gres)))


def other_names(client: SlurmClient, nodes: str) -> dict[str, list[str]]:
    """Return each node's host name and address, where they differ from its name in Slurm."""
    names = {}
    for line in client.ask("scontrol", "--all", "--oneliner", "show", "node", nodes):
        if match := _ADDRESSES.match(line):
            node, address, host_name = match.groups()
            names[node] = [name for name in dict.fromkeys((host_name, address)) if name != node]
    return names
