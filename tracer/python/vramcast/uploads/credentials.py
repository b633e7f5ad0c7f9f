"""Tells a request for credentials, which a download may need, from an upload to the same path."""

from __future__ import annotations

import json
import re
from urllib.parse import SplitResult, parse_qsl

_LONGEST_BODY = 16384

# As "METHOD host/path": OAuth, Google Cloud and AWS.
_ADDRESSES = r"POST \S+(/token|:generateAccessToken)|PUT [^/]+/latest/api/token"

# A request has one of these. tracer/uploads/upload_commands.cpp has the same names.
_FIELDS = {"grant_type", "grantType", "client_secret", "refresh_token", "password", "api_key"}
_GOOGLE_FIELDS = {"delegates", "scope", "lifetime"}


def _are_given_at(method: str, url: SplitResult) -> bool:
    return re.fullmatch(_ADDRESSES, f"{method} {url.hostname}{url.path}") is not None


def _field_names(body: bytes) -> set[str]:
    """Of a JSON object or a form. Anything else has none."""
    try:
        text = body.decode()
        return set(json.loads(text) if text.lstrip().startswith("{") else dict(parse_qsl(text)))
    except (ValueError, RecursionError):
        return set()


def are_asked_for(method: str, url: SplitResult, body: object) -> bool:
    """A body that is neither bytes nor text, such as a file, is never such a request."""
    if isinstance(body, str):
        body = body.encode(errors="replace")
    if not _are_given_at(method, url) or not isinstance(body, (bytes, bytearray)):
        return False
    if len(body) > _LONGEST_BODY:
        return False
    names = _field_names(bytes(body))
    return body in (b"", b"{}") or bool(names & _FIELDS) or bool(names and names <= _GOOGLE_FIELDS)
