"""Answers for the Hugging Face Hub, whose client takes each reply apart.

A push creates the repository, reads its model card, asks how to upload each file, and commits.
Each file is declared ignored, so that the client neither reads nor uploads it. A repository or
branch that the real Hub lacks was never created, so reads of it are answered here, as if empty.
"""

from __future__ import annotations

import contextlib
import json
import re
import sys
from typing import Any, NamedTuple
from urllib.parse import SplitResult, unquote

from vramcast.uploads.messages import Reply, Request, json_reply

_COMMIT = "0" * 40
_PATIENCE = 10  # seconds


class _Repository(NamedTuple):
    endpoint: str
    kind: str  # "model", "dataset" or "space"
    name: str  # with its owner

    @property
    def url(self) -> str:
        return f"{self.endpoint}/{'' if self.kind == 'model' else f'{self.kind}s/'}{self.name}"

    @property
    def api_url(self) -> str:
        return f"{self.endpoint}/api/{self.kind}s/{self.name}"


# Whether the real Hub has each repository (with no branch) and branch that was written to.
_exists: dict[tuple[_Repository, str], bool] = {}


def _without_query(url: SplitResult) -> str:
    return f"{url.scheme}://{url.netloc}{url.path}"


def _real_hub(request: Request, endpoint: str) -> Any:
    token = request.headers.get("authorization", "").removeprefix("Bearer ")
    return sys.modules["huggingface_hub"].HfApi(endpoint, token=token or False)


def _look_up(request: Request, repository: _Repository, branch: str = "") -> bool:
    if (repository, branch) not in _exists:
        try:
            _real_hub(request, repository.endpoint).repo_info(
                repository.name,
                repo_type=repository.kind,
                revision=unquote(branch) or None,
                timeout=_PATIENCE,
            )
            _exists[repository, branch] = True
        except Exception:  # whatever keeps it from being read now would stop the push later
            _exists[repository, branch] = False
    return _exists[repository, branch]


def _create(request: Request, endpoint: str) -> Reply:
    asked = json.loads(request.body)
    owner = asked.get("organization")
    with contextlib.suppress(Exception):
        owner = owner or _real_hub(request, endpoint).whoami()["name"]
    name = f"{owner or 'user'}/{asked['name']}"
    repository = _Repository(endpoint, asked.get("type") or "model", name)
    _look_up(request, repository)
    return json_reply({"url": repository.url, "name": name})


def _change(request: Request, repository: _Repository, action: str, branch: str) -> Reply:
    if _look_up(request, repository):
        _look_up(request, repository, branch)
    if action == "preupload":
        ignored = {"uploadMode": "regular", "shouldIgnore": True}
        files = json.loads(request.body)["files"]
        return json_reply({"files": [{"path": one["path"], **ignored} for one in files]})
    return json_reply(
        {
            "commitUrl": f"{repository.url}/commit/{_COMMIT}",
            "commitOid": _COMMIT,
            "pullRequestUrl": f"{repository.url}/discussions/1",
        }
    )


def _made_up(address: str) -> _Repository | None:
    for (repository, branch), exists in list(_exists.items()):
        api, files = f"{repository.api_url}/", f"{repository.url}/resolve/"
        ours = (f"{api}revision/{branch}/", f"{files}{branch}/") if branch else (api, files)
        if not exists and f"{address}/".startswith(ours):
            return repository
    return None


def _read_empty(repository: _Repository, address: str) -> Reply:
    action, *rest = address.removeprefix(repository.api_url).removeprefix("/").split("/")
    if not address.startswith(repository.api_url) or (action == "tree" and any(rest[1:])):
        return Reply(404, {"X-Error-Code": "EntryNotFound"}, b"")  # a file, or a folder
    if action in ("tree", "commits", "paths-info"):
        return json_reply([])
    if action == "refs":
        return json_reply({"branches": [], "converts": [], "tags": [], "pullRequests": []})
    return json_reply({"id": repository.name, "sha": _COMMIT, "siblings": []})


def is_made_up(url: SplitResult) -> bool:
    """Whether the address is within a repository that exists only for this process."""
    return _made_up(_without_query(url)) is not None


def answer(request: Request) -> Reply | None:
    """None unless the request is one of the Hub's that needs more than an empty reply."""
    address = _without_query(request.url)
    with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):  # another API's
        if found := re.fullmatch(r"(.+)/api/repos/create", address):
            return _create(request, found[1])
        change = r"(.+)/api/(model|dataset|space)s/([^/]+/[^/]+)/(preupload|commit)/([^/]+)"
        if found := re.fullmatch(change, address):
            return _change(request, _Repository(found[1], found[2], found[3]), found[4], found[5])
    repository = _made_up(address)
    return _read_empty(repository, address) if repository else None
