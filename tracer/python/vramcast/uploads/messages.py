"""A request that was not sent, and its made-up reply, in no client's terms."""

from __future__ import annotations

import json
from typing import NamedTuple
from urllib.parse import SplitResult


class Request(NamedTuple):
    method: str
    url: SplitResult
    headers: dict[str, str]  # by their names in lower case
    body: bytes  # only the start of a long one


class Reply(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


def json_reply(value: object) -> Reply:
    """A success that holds this value."""
    return Reply(200, {"Content-Type": "application/json"}, json.dumps(value).encode())
