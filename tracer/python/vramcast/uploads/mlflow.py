"""Answers for an MLflow server that the program names itself, where no variable can move it.

All that the program creates there gets one id, by which later reads of it are known. Its client
ignores the fields that it does not expect, so one reply serves every call.
"""

from __future__ import annotations

from urllib.parse import SplitResult

from vramcast.uploads.messages import Reply, Request, json_reply

_ID = "0" * 32
_API = "/api/2.0/mlflow"
_FIELDS = {
    **dict.fromkeys(("run_id", "run_uuid", "experiment_id", "model_id", "name", "run_name"), _ID),
    **dict.fromkeys(("artifact_uri", "artifact_location"), f"mlflow-artifacts:/{_ID}"),
    "lifecycle_stage": "active",
}
_REPLY = {
    "experiment_id": _ID,
    "experiment": _FIELDS,
    "run": {"info": _FIELDS},
    "run_info": _FIELDS,
    "model": {"info": {**_FIELDS, "status": "LOGGED_MODEL_READY"}},
}


def is_made_up(url: SplitResult) -> bool:
    """Whether the address is of something that was never created."""
    return _API in url.path and _ID in url.path + url.query


def answer(request: Request) -> Reply | None:
    """None unless the request is one of MLflow's."""
    return json_reply(_REPLY) if _API in request.url.path else None
