"""Takes a program's mail, before `smtplib` connects."""

from __future__ import annotations

from typing import Any

from vramcast.uploads import unsent

_DONE, _READY, _CLOSING, _WELCOME = 250, 220, 221, 235


def divert_smtplib(smtplib: Any) -> None:
    """Every server then seems to accept everything."""

    def connect(client: Any, host: str = "localhost", *_: Any, **__: Any) -> tuple[int, bytes]:
        client._host = host
        return _READY, b""

    def send(client: Any, *_: Any, **__: Any) -> dict[str, Any]:
        unsent.note(client._host or "localhost", "an e-mail")
        return {}

    def putcmd(client: Any, command: str, *_: Any) -> None:
        client._vramcast_reply = _CLOSING if command.lower() == "quit" else _DONE

    smtplib.SMTP.connect = smtplib.LMTP.connect = connect
    smtplib.SMTP.sendmail = smtplib.SMTP.data = send
    smtplib.SMTP.putcmd = putcmd
    smtplib.SMTP.getreply = lambda client: (getattr(client, "_vramcast_reply", _DONE), b"")
    smtplib.SMTP.starttls = lambda *_, **__: (_READY, b"")
    smtplib.SMTP.login = smtplib.SMTP.auth = lambda *_, **__: (_WELCOME, b"")
    smtplib.SMTP.has_extn = lambda *_: True
