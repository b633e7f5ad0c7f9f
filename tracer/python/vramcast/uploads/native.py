"""Switches off uploaders that are written in Rust or Go, and leaves their downloads alone."""

from __future__ import annotations

import functools
from types import SimpleNamespace
from typing import Any

from vramcast.uploads import unsent

_HUB = "the Hugging Face Hub"


def _stored_file() -> SimpleNamespace:
    return SimpleNamespace(hash="0" * 64, sha256="0" * 64, file_size=0, filesize=0)


class _XetCommit:
    """Takes files as hf_xet's own does, and reads none."""

    def __enter__(self) -> _XetCommit:
        return self

    def __exit__(self, *_error: object) -> None:
        pass

    def start_upload_file(self, *_arguments: Any, **_options: Any) -> SimpleNamespace:
        unsent.note(_HUB, "a file, through hf_xet")
        return SimpleNamespace(result=lambda: SimpleNamespace(xet_info=_stored_file()))

    start_upload_bytes = start_upload_file
    wait_to_finish = abort = __exit__


def switch_off_xet(xet: Any) -> None:
    """HF_HUB_DISABLE_XET would also stop the downloads that are too large for plain HTTP."""

    def upload(*arguments: Any, **options: Any) -> list[SimpleNamespace]:
        files = arguments[0] if arguments else options.get("file_paths") or options["file_contents"]
        return [_XetCommit().start_upload_file().result().xet_info for _ in files]

    xet.upload_files = xet.upload_bytes = upload
    if hasattr(xet, "XetSession"):
        xet.XetSession.new_upload_commit = lambda *_arguments, **_options: _XetCommit()


def switch_off_hf_transfer(transfer: Any) -> None:
    """Its one uploader returns the headers of each part's reply."""

    def multipart_upload(
        file_path: str, parts_urls: list[str], *_rest: Any, **_options: Any
    ) -> list[dict[str, str]]:
        for url in parts_urls[:1]:
            unsent.note(url, "a file, through hf_transfer")
        return [{"etag": "0"} for _ in parts_urls]

    transfer.multipart_upload = multipart_upload


def switch_off_wandb(wandb: Any) -> None:
    """A mode that the program gives outranks WANDB_MODE, and a process of wandb's own sends."""
    original = getattr(wandb, "init", None)
    if original is None:  # a module of the program's own
        return

    @functools.wraps(original)
    def init(*arguments: Any, **options: Any) -> Any:
        unsent.note("Weights & Biases", "a run")
        return original(*arguments, **{**options, "mode": "disabled"})

    wandb.init = init
