"""Three Ray actors form a group with no variables. The driver leaves rank 2, on node2, out of a step."""

import os

import ray

HEAD = os.environ["RAY_ADDRESS"].partition(":")[0]


@ray.remote(num_cpus=0)
class Policy:
    def join(self, index):
        import torch.distributed as dist

        dist.init_process_group("gloo", init_method=f"tcp://{HEAD}:23458", rank=index, world_size=3)

    def update(self):
        import torch.distributed as dist

        print("updating in", os.getpid(), flush=True)
        dist.barrier()


ray.init(_node_ip_address=HEAD)
policies = [Policy.options(resources={node: 1}).remote() for node in ("node1", "node1", "node2")]
ray.get([policy.join.remote(index) for index, policy in enumerate(policies)])
print("the policies' driver is", os.getpid(), flush=True)
ray.get([policy.update.remote() for policy in policies[:2]])
