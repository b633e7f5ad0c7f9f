"""Once training has begun, a traced program starts no outside command and sends no mail.

The commands are stand-ins, which only leave a note where the program's files are real.
"""

import os
import socket

import pytest

from harness import printed

TRAINING = """
import os, smtplib, subprocess, sys
model = nn.Linear(8, 8).cuda()
optimizer = torch.optim.SGD(model.parameters())
def train():
    model(torch.ones(2, 8, device="cuda")).sum().backward()
    optimizer.step()
"""


@pytest.fixture
def stand_ins(tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "bin").mkdir()
    for name in ("prepare-data", "stand-in-poweroff", "stand-in-submit"):
        command = tmp_path / "bin" / name
        command.write_text(f"#!/bin/sh\necho ran > {tmp_path}/notes/{name}\n")
        command.chmod(0o755)
    return {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}


@pytest.mark.parametrize("flags", [(), ("--allow-commands",)])
def test_commands_start_only_before_training(script, tmp_path, stand_ins, flags):
    program = script(
        TRAINING
        + """
subprocess.run(["prepare-data"], check=True)
train()
subprocess.run(["stand-in-submit", "next.sh"], input=b"job", check=True)
assert os.system("sleep 0 && env stand-in-poweroff now") == 0
print(subprocess.check_output([sys.executable, "-c", "print(7)"], text=True).strip())
"""
    )
    result = program.run("--once", "--keep", "notes", *flags, env=stand_ins, whole=True)
    notes = sorted(one.name for one in (tmp_path / "notes").iterdir())
    assert printed(result) == 7
    assert len(notes) == (3 if flags else 1)
    assert "prepare-data" in notes
    assert ("did not start stand-in-submit, stand-in-poweroff" in result.stderr) != bool(flags)


def test_no_mail_is_sent(script):
    with socket.create_server(("127.0.0.1", 0)) as server:
        program = script(
            TRAINING
            + f"""
from email.message import EmailMessage
train()
message = EmailMessage()
message["From"] = message["To"] = "me@example.org"
with smtplib.SMTP("127.0.0.1", {server.getsockname()[1]}, timeout=5) as mail:
    mail.starttls()
    mail.login("me", "secret")
    mail.send_message(message)
"""
        )
        assert "an e-mail" in program.run("--once", whole=True).stderr
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
