"""A task for JobSet. It doubles `x` on another Pod, raises if that is negative, and waits if it is zero."""

import asyncio

import flyte
from flyte.clustered import ClusteredTaskEnvironment

env = ClusteredTaskEnvironment(
    name="clustered",
    image="testbed.invalid/engines:1",
    resources=flyte.Resources(cpu=("10m", "2"), memory=("32Mi", "2Gi")),
    replicas=2,
    nproc_per_node=1,
)


@env.task
async def double(x: int) -> int:
    if x < 0:
        raise ValueError(f"no partition {x}")
    if x == 0:
        await asyncio.sleep(3600)
    import torch.distributed

    torch.distributed.init_process_group("gloo")
    total = torch.tensor(x)
    torch.distributed.all_reduce(total)
    return int(total)
