"""Stands in for every server that the program would write to."""

from __future__ import annotations

import re
from collections.abc import Iterable
from urllib.parse import SplitResult, urlsplit

from vramcast.uploads import credentials, hub, mlflow, unsent
from vramcast.uploads.messages import Reply, Request, json_reply

_READING_METHODS = ("GET", "HEAD", "OPTIONS", "PROPFIND", "CONNECT")

# What a download needs although its method is one that writes, as "METHOD host/path".
_OTHER_READS = (
    r"POST \S+/api/\w+(/[^/]+){1,2}/paths-info(/[^/]+)?",  # the Hub's details of files
    r"POST \S+/git-upload-pack",  # a fetch, despite the name
    r"POST \S+/mlflow/[-\w]+/(search|get-latest-versions)",
    r"POST \S+ApiService/(Get|List|Download)\w+",  # Kaggle
    r"POST sts(\.[-\w]+)?\.amazonaws\.com/",  # credentials, at a host that takes nothing else
)

# It serves for each call of an upload in parts, whose client needs an id and a tag for each part.
_S3_REPLY = Reply(
    200,
    {"Content-Type": "application/xml", "ETag": '"0"'},
    b"<Result><UploadId>0</UploadId></Result>",
)


def _writes(method: str, url: SplitResult) -> bool:
    return method not in _READING_METHODS and not re.fullmatch(
        "|".join(_OTHER_READS), f"{method} {url.hostname}{url.path or '/'}"
    )


def takes(method: str, url: str, body: object = None) -> bool:
    """Whether the request is to be answered here, and not sent.

    A yes without the body is not final, since only that shows a request for credentials.
    """
    parts = urlsplit(url)
    if credentials.are_asked_for(method.upper(), parts, body):
        return False
    return _writes(method.upper(), parts) or hub.is_made_up(parts) or mlflow.is_made_up(parts)


class Sink:
    """Takes a request's body, and keeps no more of it than an answer can depend on."""

    _MOST_KEPT = 4 << 20

    def __init__(self) -> None:
        self.kept = bytearray()

    def write(self, data: bytes) -> None:
        self.kept += memoryview(data).cast("B")[: self._MOST_KEPT - len(self.kept)]


def answer(method: str, url: str, headers: Iterable[tuple[str, str]], body: bytes) -> Reply:
    """The reply to a request that takes() is true of."""
    named = {name.lower(): value for name, value in headers}
    request = Request(method.upper(), urlsplit(url), named, body)
    if _writes(request.method, request.url):
        unsent.note(url, f"{request.method} {request.url.path}")
    plain = _S3_REPLY if any(name.startswith("x-amz-") for name in named) else json_reply({})
    reply = hub.answer(request) or mlflow.answer(request) or plain
    return Reply(
        reply.status,
        {**reply.headers, "Content-Length": str(len(reply.body)), "Connection": "close"},
        b"" if request.method == "HEAD" else reply.body,
    )
