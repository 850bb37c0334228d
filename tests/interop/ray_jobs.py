"""A task for KubeRay. It doubles `x` on another Pod, raises if that is negative, and waits if it is zero."""

import time

import flyte
import ray
from flyteplugins.ray import HeadNodeConfig, RayJobConfig, WorkerNodeConfig

SMALL = {"object-store-memory": "80000000"}
LEAST, MOST = flyte.Resources(cpu="10m", memory="32Mi"), flyte.Resources(cpu="1", memory="3Gi")
cluster = RayJobConfig(
    head_node_config=HeadNodeConfig(ray_start_params=SMALL | {"num-cpus": "0"}),
    worker_node_config=[WorkerNodeConfig("small", replicas=1, ray_start_params=SMALL, requests=LEAST, limits=MOST)],
    runtime_env={"env_vars": {"COLOUR": "green"}},
)
env = flyte.TaskEnvironment(
    name="ray",
    image="testbed.invalid/engines:1",
    resources=flyte.Resources(cpu=("10m", "2"), memory=("32Mi", "6Gi")),
    plugin_config=cluster,
)


@env.task
def double(x: int) -> int:
    if x < 0:
        raise ValueError(f"no partition {x}")
    if x == 0:
        time.sleep(3600)
    return ray.get(ray.remote(lambda: 2 * x).remote())
