"""What Flyte's users run. The SDK uploads this file, and the Pods import it."""

import asyncio
import os
import time
from datetime import timedelta
from pathlib import Path

import flyte
import flyte.errors
import flyte.report
from flyte.io import Dir, File

env = flyte.TaskEnvironment(
    name="jobs",
    image="busybox:1.35",
    resources=flyte.Resources(cpu=("10m", "2"), memory=("32Mi", "400Mi")),
)


def with_secret(key):
    return env.clone_with(name=key, secrets=flyte.Secret(key=key, as_env_var="TOKEN"))


@env.task
async def double(x: int) -> int:
    print(f"doubling {x}", flush=True)
    return 2 * x


@env.task(cache="auto")
async def cached(x: int) -> str:
    return os.environ["RUN_NAME"]


@env.task
async def raises() -> int:
    raise ValueError("the dataset is empty")


@env.task(retries=1)
async def second_time_lucky() -> int:
    if os.environ["FLYTE_ATTEMPT_NUMBER"] == "0":
        raise ValueError("not yet")
    return 1


@with_secret("token").task
async def reads_secret() -> str:
    return os.environ["TOKEN"]


@with_secret("test1").task(retries=5)
async def lacks_secret() -> int:
    return 0


@env.task
async def greedy() -> int:
    return len(b"x" * (1 << 30))


@env.task
async def waits_for_a_file(then_raise: bool = False) -> str:
    """A test lets it go on by making the file."""
    print("waiting", flush=True)
    while not Path("/tmp/go").exists():
        await asyncio.sleep(0.2)
    if then_raise:
        raise ValueError("nobody was listening")
    return "done"


@env.task(timeout=timedelta(seconds=3))
def overruns() -> int:
    time.sleep(600)
    return 0


@env.task
async def catches() -> list[str]:
    errors = await asyncio.gather(raises(), greedy(), overruns.aio(), return_exceptions=True)
    return [f"{type(error).__name__}: {error}" for error in errors]


@env.task
async def parent_of_a_waiter() -> str:
    return await waits_for_a_file()


@env.task
async def writes() -> tuple[File, Dir]:
    Path("folder").mkdir()
    Path("folder/a.txt").write_text("in a file")
    return await File.from_local("folder/a.txt"), await Dir.from_local("folder")


@flyte.trace
async def traced(x: int) -> int:
    return x + 1


@env.task(report=True)
async def uses_everything() -> list[str]:
    file, folder = await writes()
    doubled = [result async for result in flyte.map.aio(double, [1, 2])]
    await flyte.report.log.aio("<p>all is well</p>", do_flush=True)
    names = [entry.name async for entry in folder.walk()]
    return [Path(await file.download()).read_text(), *names, str(doubled), str(await traced(1)), os.environ["COLOUR"]]


@env.task
async def asks() -> bool:
    condition = await flyte.new_condition.aio("approve", prompt="Go on?", data_type=bool)
    return await condition.wait.aio()
