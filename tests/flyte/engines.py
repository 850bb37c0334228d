"""Tasks for the engines, which the real SDK serializes and runs."""

import socket

import flyte
from distributed import Client
from flyteplugins.dask import Dask, WorkerGroup

SMALL = {"image": "busybox:1.35", "resources": flyte.Resources(cpu=("10m", "2"), memory=("32Mi", "1Gi"))}
on_dask = flyte.TaskEnvironment(name="dask", plugin_config=Dask(workers=WorkerGroup(number_of_workers=1)), **SMALL)


@on_dask.task
def dask_doubles(x: int) -> int:
    result, host = Client(timeout=100).submit(lambda: (2 * x, socket.gethostname())).result()
    print("computed on", host)
    return result


@on_dask.task
def dask_raises(x: int) -> int:
    raise ValueError(f"no partition {x}")
