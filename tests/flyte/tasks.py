"""Tasks for the real Flyte SDK to serialize and run."""

import os
import time
from datetime import timedelta

import flyte

env = flyte.TaskEnvironment(
    name="test",
    image="busybox:1.35",
    resources=flyte.Resources(cpu=("10m", "2"), memory=("32Mi", "1Gi")),
)


def with_secret(key):
    return env.clone_with(name=key, secrets=flyte.Secret(key=key, as_env_var="TOKEN"))


@env.task(cache="auto")
async def double(x: int) -> int:
    return 2 * x


@env.task
async def uncached(x: int) -> int:
    return 2 * x


@env.task(retries=flyte.RetryStrategy(count=1, backoff=flyte.Backoff(base=timedelta(seconds=1))))
async def raises(x: int) -> int:
    raise ValueError(f"attempt {os.environ['FLYTE_ATTEMPT_NUMBER']} cannot use {x}")


@with_secret("token").task
async def reads_secret(x: int) -> int:
    return x + int(os.environ["TOKEN"])


@with_secret("test1").task(retries=5)
async def lacks_secret(x: int) -> int:
    return x


@env.task(timeout=timedelta(seconds=3))
def overruns(x: int) -> int:
    time.sleep(600)
    return x
