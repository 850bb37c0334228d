"""A Dask task. It has a file of its own, because importing Dask is slow."""

import socket

import flyte
from distributed import Client
from flyteplugins.dask import Dask, Scheduler, WorkerGroup

SMALL = flyte.Resources(cpu=("10m", "1500m"), memory=("32Mi", "1Gi"))
cluster = Dask(scheduler=Scheduler(), workers=WorkerGroup(number_of_workers=1, resources=SMALL))
env = flyte.TaskEnvironment(
    name="dask",
    image="busybox:1.35",
    resources=flyte.Resources(cpu=("10m", "2"), memory=("32Mi", "1Gi")),
    plugin_config=cluster,
)


@env.task
def host_of_a_worker() -> str:
    return Client(timeout=100).submit(socket.gethostname).result()
