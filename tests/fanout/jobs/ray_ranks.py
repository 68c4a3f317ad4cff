"""`ray_ranks.py SCRIPT`: three Ray actors run the script, with their ranks in variables, as verl gives them."""

import os
import runpy
import sys

import ray

HEAD = os.environ["RAY_ADDRESS"].partition(":")[0]


@ray.remote(num_cpus=0)
class Worker:
    def run(self, rank, script):
        os.environ.update(RANK=str(rank), WORLD_SIZE="3", MASTER_ADDR=HEAD, MASTER_PORT="23457")
        runpy.run_path(script)


ray.init(_node_ip_address=HEAD)
workers = [Worker.options(resources={node: 1}).remote() for node in ("node1", "node1", "node2")]
ray.get([worker.run.remote(rank, sys.argv[1]) for rank, worker in enumerate(workers)])
