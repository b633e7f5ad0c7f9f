"""Reads a trace as docs/trace-format.md describes it, sharing no code with the product's reader."""

import functools
import struct
import subprocess
import tempfile
from pathlib import Path

import zstandard
from google.protobuf import descriptor_pb2, message_factory

ROOT = Path(__file__).resolve().parents[1]
MAGIC = b"\x89VTRACE\r\n\x1a\n"
HEADER = struct.Struct("<11sIQ")


@functools.cache
def trace_class():
    with tempfile.NamedTemporaryFile() as schema:
        command = ["protoc", f"--descriptor_set_out={schema.name}", "proto/trace.proto"]
        subprocess.run(command, cwd=ROOT, check=True)
        files = descriptor_pb2.FileDescriptorSet.FromString(schema.read()).file
    return message_factory.GetMessages(files)["vramcast.pb.Trace"]


def chunks(path):
    data = Path(path).read_bytes()
    magic, version, _sealed = HEADER.unpack_from(data)
    assert (magic, version) == (MAGIC, 1)
    at = HEADER.size
    while at < len(data):
        (length,) = struct.unpack_from("<I", data, at)
        yield zstandard.decompress(data[at + 4 : at + 4 + length])
        at += 4 + length


def read_trace(path):
    trace = trace_class()()
    for chunk in chunks(path):
        trace.MergeFromString(chunk)
    return trace


def write_trace(path, trace):
    chunk = zstandard.compress(trace.SerializeToString())
    body = struct.pack("<I", len(chunk)) + chunk
    Path(path).write_bytes(HEADER.pack(MAGIC, 1, HEADER.size + len(body)) + body)


def events(trace, kind):
    return [getattr(event, kind) for event in trace.events if event.WhichOneof("kind") == kind]


def text(trace, string_id):
    return trace.strings[string_id - 1].decode() if string_id else ""


def operator_name(trace, begin):
    return trace.operators[begin.operator - 1].name.decode()


def tensors(trace, operands):
    """Pairs of a tensor and its storage."""

    def within(values):
        for value in values.items:
            if value.HasField("tensor"):
                yield value.tensor
            yield from within(value.list)

    if not operands.values:
        return []
    return list(zip(within(trace.values[operands.values - 1]), operands.storages, strict=True))
