"""A task for the training operator. It doubles `x` on another Pod, raises if that is negative, and waits if it is zero."""

import time

import flyte
import torch.distributed
from flyteplugins.pytorch.task import Elastic, RunPolicy

env = flyte.TaskEnvironment(
    name="pytorch",
    image="testbed.invalid/engines:1",
    resources=flyte.Resources(cpu=("10m", "2"), memory=("32Mi", "2Gi")),
    plugin_config=Elastic(
        nnodes=2, nproc_per_node=1, max_restarts=0, run_policy=RunPolicy(active_deadline_seconds=900)
    ),
)


@env.task
def double(x: int) -> int | None:
    if x < 0:
        raise ValueError(f"no partition {x}")
    if x == 0:
        time.sleep(3600)
    torch.distributed.init_process_group("gloo")
    total = torch.tensor(x)
    torch.distributed.all_reduce(total)
    print("the sum is", int(total))
    return int(total)
