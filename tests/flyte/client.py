"""What Flyte's control plane would do with the SDK. The store is named by FLYTE_AWS_* variables.

client.py submit INPUT_URI TASK...   uploads the input 21, and prints each task's template
client.py prepare BUCKET RUN COUNT   uploads the inputs and outputs of so many actions, and prints their specs
client.py template TASK              prints a task's template, and needs no store
client.py result OUTPUTS_URI         prints an output of `double`, read by the SDK's own types
"""

import asyncio
import base64
import importlib
import json
import os
import string
import sys
from pathlib import Path

import flyte
import tasks
from flyte._internal.runtime import convert, io
from flyte._internal.runtime.task_serde import translate_task_to_wire
from flyte.models import SerializationContext
from flyte.storage import S3


def template_of(name):
    """`name` is that of a task in tasks.py, or MODULE.TASK."""
    module, _, name = name.rpartition(".")
    task = getattr(importlib.import_module(module or "tasks"), name)
    context = SerializationContext(
        version="v1", project="p", domain="d", org="", root_dir=Path(__file__).resolve().parent
    )
    return base64.b64encode(translate_task_to_wire(task, context).task_template.SerializeToString()).decode()


def shard_of(namespace, name):
    digest, digits = 0x811C9DC5, string.ascii_lowercase + string.digits
    for byte in f"{namespace}/{name}".encode():
        digest = (digest ^ byte) * 0x01000193 % 2**32
    return digits[digest // 36 % 36] + digits[digest % 36]


async def upload_input(uri):
    await io.upload_inputs(await convert.convert_from_native_to_inputs(tasks.double.interface, x=21), uri)


async def submit(uri, *names):
    await upload_input(uri)
    print(json.dumps({name: template_of(name) for name in names}))


async def prepare(bucket, run, count):
    await upload_input(f"{bucket}/{run}/inputs.pb")
    outputs = await convert.convert_from_native_to_outputs(42, tasks.double.interface)
    shared = {
        "project": "p",
        "domain": "d",
        "runName": run,
        "taskType": "python",
        "taskTemplate": template_of("uncached"),
    }
    shared |= {"inputUri": f"{bucket}/{run}/inputs.pb", "runOutputBase": f"{bucket}/{run}"}
    names = [f"a{number}" for number in range(int(count))]
    for name in names:
        await io.upload_outputs(outputs, f"{bucket}/{shard_of('flyte', f'{run}-{name}')}/{run}/{name}/1")
    print(json.dumps([{**shared, "actionName": name} for name in names]))


async def result(uri):
    print(await convert.convert_outputs_to_native(tasks.double.interface, await io.load_outputs(uri)))


async def main(command, *arguments):
    if command == "template":
        await flyte.init.aio()
        print(template_of(*arguments))
        return
    await flyte.init.aio(storage=S3.auto())
    await {"submit": submit, "prepare": prepare, "result": result}[command](*arguments)


asyncio.run(main(*sys.argv[1:]))
# The process has been seen to die while Python shut down, with the native threads of the SDK's libraries still running.
sys.stdout.flush()
os._exit(0)
