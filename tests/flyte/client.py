"""What Flyte's control plane would do with the SDK. The store is named by FLYTE_AWS_* variables.

client.py submit INPUT_URI TASK...   uploads the input 21, and prints each task's template
client.py result OUTPUTS_URI         prints an output of `double`, read by the SDK's own types
"""

import asyncio
import base64
import json
import sys
from pathlib import Path

import flyte
import tasks
from flyte._internal.runtime import convert, io
from flyte._internal.runtime.task_serde import translate_task_to_wire
from flyte.models import SerializationContext
from flyte.storage import S3


async def main(command, uri, *names):
    await flyte.init.aio(storage=S3.auto())
    if command == "result":
        print(await convert.convert_outputs_to_native(tasks.double.interface, await io.load_outputs(uri)))
        return
    await io.upload_inputs(await convert.convert_from_native_to_inputs(tasks.double.interface, x=21), uri)
    context = SerializationContext(
        version="v1", project="p", domain="d", org="", root_dir=Path(__file__).resolve().parent
    )
    templates = {name: translate_task_to_wire(getattr(tasks, name), context).task_template for name in names}
    print(json.dumps({name: base64.b64encode(it.SerializeToString()).decode() for name, it in templates.items()}))


asyncio.run(main(*sys.argv[1:]))
