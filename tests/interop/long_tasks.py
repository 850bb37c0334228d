"""long_tasks.py ENGINE: work that is spread over an engine's Pods, and lasts until there is a file /host/go."""

import datetime
import sys
import time
from pathlib import Path

ENGINE = sys.argv[1]


def wait(engine=ENGINE):
    Path(f"/host/{engine}.started").touch()
    while not Path("/host/go").exists():
        time.sleep(0.5)
    return 1


if ENGINE == "dask":
    from distributed import Client

    Client(timeout=300).submit(wait).result()
elif ENGINE == "ray":
    import ray

    ray.get(ray.remote(wait).remote())
elif ENGINE == "spark":
    from pyspark import SparkContext

    context = SparkContext()
    context.parallelize([0], 1).map(lambda _: wait()).sum()
    context.stop()
else:
    import torch
    import torch.distributed as ranks

    ranks.init_process_group("gloo", timeout=datetime.timedelta(minutes=4))
    impatient = ranks.new_group(timeout=datetime.timedelta(seconds=20))
    done = torch.tensor(0)
    while not done:
        done = torch.tensor(int(Path("/host/go").exists()))
        ranks.all_reduce(done, group=impatient)
        Path(f"/host/{ENGINE}.started").touch()
        time.sleep(0.5)
