"""A connector whose jobs are files in the folder LEDGER, and a task for it. Run it with `c0 --modules ledger`.

A job's file holds its phase, which a test changes. While there is a file `hold`, a create does not answer.
"""

import asyncio
import os
import uuid
from dataclasses import dataclass
from pathlib import Path

from flyte.connectors import AsyncConnector, ConnectorRegistry, Resource, ResourceMeta
from flyte.extend import TaskTemplate
from flyte.models import NativeInterface
from flyteidl2.core import tasks_pb2
from flyteidl2.core.execution_pb2 import TaskExecution, TaskLog

FOLDER = Path(os.environ.get("LEDGER", ""))


@dataclass
class Entry(ResourceMeta):
    file: str
    result: int


class Ledger(AsyncConnector):
    name, task_type_name, metadata_type = "Ledger", "ledger", Entry

    async def create(self, task_template, inputs, task_execution_metadata, token, **_):
        run = task_execution_metadata.task_execution_id.node_execution_id.execution_id.name
        if run == "refused" or task_template.sql.statement != "select x + token":
            raise ValueError(f"the token {token} may not read this table")
        entry = Entry(f"{run}.{uuid.uuid4().hex}", inputs["x"] + int(token))
        (FOLDER / entry.file).write_text("RUNNING")
        while (FOLDER / "hold").exists():
            await asyncio.sleep(0.05)
        return entry

    async def get(self, resource_meta, **_):
        phase = TaskExecution.Phase.Value((FOLDER / resource_meta.file).read_text())
        links = [TaskLog(name="Console", uri="https://ledger.invalid")]
        return Resource(phase=phase, message="says the ledger", log_links=links, outputs={"o0": resource_meta.result})

    async def delete(self, resource_meta, **_):
        if (FOLDER / resource_meta.file).read_text() != "RUNNING":
            raise ValueError("it has ended")
        (FOLDER / resource_meta.file).write_text("ABORTED")


ConnectorRegistry.register(Ledger())


class Query(TaskTemplate):
    def custom_config(self, _):
        return {"secrets": {"token": "token"}}

    def sql(self, _):
        return tasks_pb2.Sql(statement="select x + token")


query = Query(
    name="query", task_type="ledger", image=None, retries=1, interface=NativeInterface({"x": (int, None)}, {"o0": int})
)
