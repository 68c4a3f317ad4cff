"""A Ray job with no ranks. Its one task waits on a pipe."""

import os

import ray


@ray.remote(num_cpus=0, resources={"node1": 1})
def download(driver):
    reading, _writing = os.pipe()
    print("the task's driver is", driver, flush=True)
    os.read(reading, 1)


ray.init(_node_ip_address=os.environ["RAY_ADDRESS"].partition(":")[0])
ray.get(download.remote(os.getpid()))
