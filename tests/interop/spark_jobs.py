"""A task for the Spark operator. It doubles `x` on another Pod, raises if that is negative, and waits if it is zero."""

import sys
import time

import flyte
from flyteplugins.spark import Spark

SIZES = {"cores": "1", "memory": "600m"}
CONF = {f"spark.{role}.{key}": value for role in ("driver", "executor") for key, value in SIZES.items()}
CONF |= {f"spark.kubernetes.{role}.request.cores": "10m" for role in ("driver", "executor")}
CONF |= {f"spark.kubernetes.{role}.limit.cores": "2" for role in ("driver", "executor")}
CONF |= {"spark.executor.instances": "1", "spark.driver.memoryOverhead": "1g", "spark.executor.memoryOverhead": "1g"}
env = flyte.TaskEnvironment(
    name="spark",
    image="testbed.invalid/engines:1",
    plugin_config=Spark(CONF, executor_path=sys.executable, applications_path=f"local://{sys.prefix}/bin/runtime.py"),
)


@env.task
def double(x: int) -> int:
    if x < 0:
        raise ValueError(f"no partition {x}")
    if x == 0:
        time.sleep(3600)
    return flyte.ctx().data["spark_session"].sparkContext.parallelize([x, x], 1).sum()
