"""Keeps what a traced program computes on this machine. docs/uploads.md says what is covered.

A request that writes is answered in this process, as if it had succeeded. An error would end the
program before its last step, or start the client's retries.

    clients      takes such requests from the HTTP clients, before they connect
    stand_in     says which requests those are, and answers them
    credentials  knows the requests for them, which are sent
    hub          gives the answers that the Hugging Face Hub's client insists on
    mlflow       does the same for MLflow's
    mail         takes e-mail
    native       switches off the uploaders that do not go through a Python client
    unsent       lists what was not sent, for `trace run` to say

tracer/uploads does the same for commands such as `curl -T` and `git push`.
"""

from __future__ import annotations

import importlib
import os

from vramcast.import_hooks import after_import

TYPE_CHECKING = False  # importing `typing` would slow every interpreter's start
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType

# Set as the process starts, since a program may clear its environment.
run_folder = os.devnull

# A library's module, and the function of ours that is given it once it is imported.
_CHANGES = {
    "http.client": "clients.divert_http_client",
    "urllib3.connectionpool": "clients.divert_urllib3",
    "httpcore": "clients.divert_httpcore",
    "httpcore2": "clients.divert_httpcore",
    "aiohttp": "clients.divert_aiohttp",
    "smtplib": "mail.divert_smtplib",
    "hf_xet": "native.switch_off_xet",
    "hf_transfer": "native.switch_off_hf_transfer",
    "wandb": "native.switch_off_wandb",
}


def _on_demand(name: str) -> Callable[[ModuleType], None]:
    home, function = name.split(".")

    def change(library: ModuleType) -> None:
        getattr(importlib.import_module(f"{__name__}.{home}"), function)(library)

    return change


def install() -> None:
    """Stops this process's uploads, if the launcher asks for that."""
    if os.environ.get("VRAMCAST_NO_UPLOADS") != "1":
        return
    for library, name in _CHANGES.items():
        after_import(library, _on_demand(name))
