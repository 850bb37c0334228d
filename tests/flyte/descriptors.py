"""Compares a FileDescriptorSet on standard input with flyteidl2's. Prints how much it checked."""

import importlib
import sys

from google.protobuf import descriptor_pb2, descriptor_pool

for module in ["core.tasks", "workflow.events_proxy_service", "cacheservice.v2.cacheservice"]:
    importlib.import_module(f"flyteidl2.{module}_pb2")
flytes = descriptor_pool.Default()
ours = descriptor_pool.DescriptorPool()
files = [
    ours.AddSerializedFile(file.SerializeToString())
    for file in descriptor_pb2.FileDescriptorSet.FromString(sys.stdin.buffer.read()).file
]


def shape(field):
    named = field.message_type or field.enum_type
    oneof = field.containing_oneof
    return (
        field.number,
        field.type,
        field.is_repeated,
        field.has_presence,
        field.json_name,
        named and named.full_name,
        oneof and oneof.name,
    )


def check_enum(enum):
    theirs = flytes.FindEnumTypeByName(enum.full_name).values_by_name
    for value in enum.values:
        assert value.number == theirs[value.name].number, f"{enum.full_name}.{value.name}"
    return len(enum.values)


def check_message(message):
    theirs = flytes.FindMessageTypeByName(message.full_name).fields_by_name
    for field in message.fields:
        assert shape(field) == shape(theirs[field.name]), (
            f"{field.full_name}: {shape(field)}, not {shape(theirs[field.name])}"
        )
    return (
        len(message.fields) + sum(map(check_message, message.nested_types)) + sum(map(check_enum, message.enum_types))
    )


def check_file(file):
    return sum(map(check_message, file.message_types_by_name.values())) + sum(
        map(check_enum, file.enum_types_by_name.values())
    )


# Our connector messages match Flyte's only on the wire, which the tests with the SDK's connector service check.
mirrored = [file for file in files if file.package.startswith("flyteidl2") and file.name != "connector.proto"]
print(sum(map(check_file, mirrored)))
