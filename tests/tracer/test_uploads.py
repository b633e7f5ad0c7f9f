"""Nothing that a traced program computes is sent. Every address here is a mock's, on loopback."""

import http.server
import json
import os
import re
import shutil
import subprocess
import textwrap
import threading

import pytest

from harness import PYTHON, info, printed, run


class Handler(http.server.BaseHTTPRequestHandler):
    """Takes every write. As a Hub, it has one repository, me/old."""

    protocol_version = "HTTP/1.1"  # so that clients keep their connections

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path))
        status, body = 200, {"from": "mock"}
        if self.path == "/api/whoami-v2":
            body = {"name": "me"}
        elif "/paths-info/" in self.path:
            body = [{"type": "file", "path": "README.md", "size": 7, "oid": "1"}]
        elif self.path.startswith(("/api/models/me/old", "/me/old/")) and "next" not in self.path:
            body = {"id": "me/old", "sha": "1" * 40}
        elif self.path.startswith(("/api/", "/me/")):
            status = 404
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.send_header("ETag", '"1"')
        self.send_header("X-Repo-Commit", "1" * 40)
        if status == 404:
            self.send_header("X-Error-Code", "RepoNotFound")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def log_message(self, *_):
        pass


class Mock(http.server.ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder = folder
        self.requests = []
        self.url = f"http://127.0.0.1:{self.server_port}"
        # It is the proxy for every other host, so a test that fails still sends nothing elsewhere.
        proxies = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), self.url)
        proxies["no_proxy"] = "127.0.0.1,localhost"
        self.environment = {
            **proxies,
            **{name.upper(): value for name, value in proxies.items()},
            "URL": self.url,
            "HF_ENDPOINT": self.url,
            "HF_TOKEN": "made-up",
            "HF_HOME": str(folder / "hf-home"),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_XET": "0",
            "HF_HUB_DISABLE_TELEMETRY": "1",
        }

    @property
    def writes(self):
        return [one for one in self.requests if one[0] not in ("GET", "HEAD")]

    def trace(self, *command, flags=(), expect=0, env=None):
        arguments = ("run", "-o", "out.vtrace", *flags, "--", *command)
        variables = self.environment | (env or {})
        return run("trace", *arguments, expect=expect, env=variables, cwd=self.folder)

    def python(self, source, **options):
        program = self.folder / "program.py"
        program.write_text("import json, os\nURL = os.environ['URL']\n" + textwrap.dedent(source))
        return self.trace(PYTHON, program, **options)


@pytest.fixture
def mock(tmp_path):
    with Mock(tmp_path) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


NO_CUDA = 2  # the exit code for a command that leaves nothing to trace


def told(result):
    """How many uploads each host was spared, by the lines that say so."""
    lines = re.findall(r"did not send (\d+) uploads? to (.+?) \(.*--allow-uploads", result.stderr)
    assert len(lines) == len({host for _, host in lines})
    return {host: int(count) for count, host in lines}


# Each defines send(method, url, body), which returns the reply's JSON and keeps its connection.
HTTPX = """
    import {0}
    client = {0}.Client()
    def send(method, url, body):
        return client.request(method, url, content=body).raise_for_status().json()
"""
ASYNC_HTTPX = """
    import asyncio, {0}
    loop, client = asyncio.new_event_loop(), {0}.AsyncClient()
    def send(method, url, body):
        reply = loop.run_until_complete(client.request(method, url, content=body))
        return reply.raise_for_status().json()
"""
CLIENTS = {
    "http.client": """
    import http.client, urllib.parse
    connections = {}
    def send(method, url, body):
        scheme, host, path, *_ = urllib.parse.urlsplit(url)
        kind = getattr(http.client, scheme.upper() + "Connection")
        connection = connections.setdefault((scheme, host), kind(host))
        connection.request(method, path, body)
        return json.load(connection.getresponse())
    """,
    "urllib": """
    from urllib.request import Request, urlopen
    def send(method, url, body):
        return json.load(urlopen(Request(url, body, method=method)))
    """,
    "urllib3": """
    import urllib3
    pools = urllib3.PoolManager()
    def send(method, url, body):
        return pools.request(method, url, body=body).json()
    """,
    "requests": """
    import requests
    session = requests.Session()
    def send(method, url, body):
        reply = session.request(method, url, data=iter([body]) if method == "PUT" else body)
        reply.raise_for_status()
        return reply.json()
    """,
    "httpx": HTTPX.format("httpx"),
    "httpx2": HTTPX.format("httpx2"),
    "async httpx": ASYNC_HTTPX.format("httpx"),
    "async httpx2": ASYNC_HTTPX.format("httpx2"),
    "aiohttp": """
    import asyncio, aiohttp
    loop, sessions = asyncio.new_event_loop(), []
    async def ask(method, url, body):
        sessions[:] = sessions or [aiohttp.ClientSession(raise_for_status=True, trust_env=True)]
        async with sessions[0].request(method, url, data=body, expect100=method == "PUT") as reply:
            return json.loads(await reply.read())
    def send(method, url, body):
        return loop.run_until_complete(ask(method, url, body))
    """,
}


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_reads_and_does_not_write_in_a_python_without_pytorch(mock, client):
    source = """
    weights = bytes(6 << 20)
    replies = [send("GET", URL + "/before", None)]
    replies += [send(one, URL + "/weights", weights) for one in ("POST", "PUT", "PATCH", "DELETE")]
    # The mock knows no TLS, so this fails if it is so much as connected to.
    replies.append(send("POST", URL.replace("http://127.0.0.1", "https://localhost"), weights))
    replies += [send("POST", URL + "/metrics/token", one) for one in (b'{"loss": 1}', weights)]
    replies.append(send("POST", URL + "/oauth2/token", b"grant_type=client_credentials"))
    replies.append(send("GET", URL + "/after", None))
    print(json.dumps(replies))
    """
    result = mock.python(CLIENTS[client] + source, expect=NO_CUDA)
    real = {"from": "mock"}
    assert printed(result) == [real, *[{}] * 7, real, real]
    assert mock.requests == [("GET", "/before"), ("POST", "/oauth2/token"), ("GET", "/after")]
    assert told(result) == {"127.0.0.1": 6, "localhost": 1}


@pytest.mark.parametrize("client", ["urllib", "requests", "httpx", "aiohttp"])
def test_a_proxy_is_given_no_write(mock, client):
    source = """
    there = URL.replace("127.0.0.1", "localhost")
    print(json.dumps([send("POST", there + "/a", b"loss"), send("GET", there + "/b", None)]))
    """
    everything = {"no_proxy": "", "NO_PROXY": ""}
    result = mock.python(CLIENTS[client] + source, expect=NO_CUDA, env=everything)
    assert printed(result) == [{}, {"from": "mock"}]
    assert mock.requests == [("GET", f"http://localhost:{mock.server_port}/b")]
    assert told(result) == {"localhost": 1}


def test_the_flag_lets_uploads_through_and_leaves_trackers_on(mock):
    source = """
    import requests, subprocess
    requests.post(URL + "/python", data=b"loss")
    subprocess.run(["curl", "-so", os.devnull, "-d", "loss", URL + "/curl"], check=True)
    print(json.dumps([os.environ["WANDB_MODE"], os.environ["MLFLOW_TRACKING_URI"]]))
    """
    theirs = {"WANDB_MODE": "online", "MLFLOW_TRACKING_URI": mock.url}
    result = mock.python(source, expect=NO_CUDA, env=theirs)
    mode, store = printed(result)
    assert (mode, store.partition(":")[0], mock.writes) == ("disabled", "sqlite", [])
    assert told(result) == {"127.0.0.1": 2}

    result = mock.python(source, flags=["--allow-uploads"], expect=NO_CUDA, env=theirs)
    assert printed(result) == ["online", mock.url]
    assert (mock.writes, told(result)) == ([("POST", "/python"), ("POST", "/curl")], {})


def test_wandb_is_disabled_whatever_mode_the_program_asks_for(mock):
    (mock.folder / "wandb.py").write_text("def init(project, mode): return [project, mode]")
    source = "import wandb; print(json.dumps(wandb.init('mine', mode='online')))"
    result = mock.python(source, expect=NO_CUDA)
    assert (printed(result), told(result)) == (["mine", "disabled"], {"Weights & Biases": 1})


def test_s3_and_mlflow_are_given_the_ids_that_their_clients_need(mock):
    source = """
    import requests, xml.etree.ElementTree as xml
    parts = requests.post(URL + "/bucket/model?uploads", headers={"X-Amz-Date": "0"})
    runs = URL + "/api/2.0/mlflow/runs"
    made = requests.post(runs + "/create", json={}).json()["run"]["info"]["run_id"]
    statuses = [requests.get(f"{runs}/get?run_id={one}").status_code for one in (made, "theirs")]
    print(json.dumps([bool(xml.fromstring(parts.text).findtext("UploadId")), statuses]))
    """
    assert printed(mock.python(source, expect=NO_CUDA)) == [True, [200, 404]]
    assert mock.requests == [("GET", "/api/2.0/mlflow/runs/get?run_id=theirs")]


def test_pushes_to_the_hub_return_and_its_reads_are_real(mock):
    source = """
    import pathlib, huggingface_hub as hub
    pathlib.Path("out").mkdir()
    pathlib.Path("out/model.safetensors").write_bytes(bytes(20 << 20))
    pathlib.Path("out/README.md").write_text("card")
    names = [hub.create_repo(name, exist_ok=True).repo_id for name in ("new", "me/old")]
    for name in names:
        hub.create_branch(name, branch="next")
        hub.upload_file(path_or_fileobj=b"loss", path_in_repo="log", repo_id=name, create_pr=True)
        hub.delete_file("log", name)
    hub.upload_folder(folder_path="out", repo_id="me/new", delete_patterns="*.bin")
    hub.upload_folder(folder_path="out", repo_id="me/old")
    hub.upload_folder(folder_path="out", repo_id="me/old", revision="next")
    assert hub.HfFileSystem().glob("me/new/data/train-*") == []
    hub.batch_bucket_files("me/bucket", add=[("out/model.safetensors", "model")])
    card = pathlib.Path(hub.hf_hub_download("me/old", "README.md")).read_text()
    sizes = [one.size for one in hub.get_paths_info("me/old", "README.md")]
    print(json.dumps([names, json.loads(card)["id"], sizes]))
    """
    result = mock.python(source, expect=NO_CUDA)
    assert printed(result) == [["me/new", "me/old"], "me/old", [7]]
    assert mock.writes == [("POST", "/api/models/me/old/paths-info/main")]
    assert not [path for _, path in mock.requests if "xet" in path]
    assert told(result).keys() == {"127.0.0.1", "the Hugging Face Hub"}


def test_the_trainer_pushes_nothing_and_reaches_its_end(mock):
    source = """
    import torch, transformers as t
    sizes = t.GPT2Config(n_layer=1, n_embd=16, n_head=2, vocab_size=64, n_positions=8)
    model = t.GPT2LMHeadModel(sizes)
    data = [{"input_ids": torch.arange(8), "labels": torch.arange(8)}] * 32
    options = t.TrainingArguments(
        "out", push_to_hub=True, hub_model_id="me/new", hub_strategy="all_checkpoints",
        save_steps=2, num_train_epochs=1, report_to=[])
    trainer = t.Trainer(model, options, train_dataset=data)
    trainer.train()
    trainer.push_to_hub()
    model.push_to_hub("another")
    print(json.dumps("the end"))
    """
    result = mock.python(source, flags=["--steps", "all"])
    assert (printed(result), mock.writes) == ("the end", [])
    assert told(result).keys() == {"127.0.0.1"}
    assert "Retrying" not in result.stderr
    assert info(mock.folder / "out.vtrace")["steps"] == 4


def test_ultralytics_sends_nothing_to_its_platform(mock):
    source = """
    import pathlib
    from PIL import Image
    for folder in ("images", "labels", "Ultralytics"):
        os.mkdir(folder)
    pathlib.Path("Ultralytics/Arial.ttf").touch()  # or it is downloaded
    pathlib.Path("data.yaml").write_text(
        f"path: {os.getcwd()}\\ntrain: images\\nval: images\\nnames: [box]\\n")
    for number in range(8):
        Image.new("RGB", (64, 64)).save(f"images/{number}.jpg")
        pathlib.Path(f"labels/{number}.txt").write_text("0 0.5 0.5 0.4 0.4\\n")
    import ultralytics.utils
    ultralytics.utils.TESTS_RUNNING = False  # under pytest and in CI it would upload nothing anyway
    ultralytics.YOLO("yolo11n.yaml").train(
        data="data.yaml", epochs=1, batch=8, nbs=8, imgsz=64, workers=0, amp=False, plots=False,
        project=os.path.abspath("mine"))
    """
    platform = {
        "ULTRALYTICS_PLATFORM_URL": mock.url,
        "ULTRALYTICS_API_KEY": "ul_made_up",
        "YOLO_OFFLINE": "true",
        "YOLO_CONFIG_DIR": str(mock.folder),
    }
    result = mock.python(source, flags=["--steps", "all", "--bs", 8], env=platform)
    assert (mock.writes, told(result).keys()) == ([], {"127.0.0.1"})


def test_a_script_goes_on_past_commands_that_would_upload(mock):
    tools = mock.folder / "tools"
    tools.mkdir()
    for name in ("aws", "scp"):
        (tools / name).write_text(f'#!/usr/bin/env sh\necho {name} "$@"\n')
        (tools / name).chmod(0o755)
    subprocess.run(["git", "init", "-q", mock.folder], check=True)
    commands = f"""
        set -eo pipefail
        echo weights > model.pt
        curl -sST model.pt $URL/model 2> /dev/null
        head -c 1000000 /dev/zero | {shutil.which("curl")} -T - $URL/piped
        git push $URL/repository.git HEAD
        aws s3 cp model.pt s3://bucket/model.pt
        scp model.pt me@localhost:
        aws s3 cp s3://bucket/data .
        scp me@localhost:data .
        curl -sS $URL/data
    """
    path = {"PATH": f"{tools}:{os.environ['PATH']}"}
    result = mock.trace("bash", "-c", commands, expect=NO_CUDA, env=path)
    downloads = ["aws s3 cp s3://bucket/data .", "scp me@localhost:data .", '{"from": "mock"}']
    assert result.stdout.splitlines() == downloads
    assert mock.requests == [("GET", "/data")]
    assert told(result) == {"127.0.0.1": 3, "bucket": 1, "localhost": 1}


def test_curl_is_judged_with_its_config(mock):
    commands = """
        set -eo pipefail
        echo weights > model.pt
        echo 'upload-file = "model.pt"' > upload
        curl -sSK upload $URL/file
        cat upload | curl -sS -K - $URL/piped
        curl -sS --config <(echo config upload) $URL/nested
        curl -sS --data-binary @model.pt $URL/token
        echo "url = $URL/piped" | curl -sSK-
        curl -sSK <(echo "url = $URL/substituted")
        echo '{"grant_type": "refresh_token"}' > grant
        curl -sS -d @grant $URL/token
    """
    result = mock.trace("bash", "-c", commands, expect=NO_CUDA)
    assert mock.requests == [("GET", "/piped"), ("GET", "/substituted"), ("POST", "/token")]
    assert told(result) == {"127.0.0.1": 4}


@pytest.mark.parametrize("launch", ["PYTHONPATH=.", "env PYTHONPATH=", "env -u PYTHONPATH"])
def test_another_python_path_lets_nothing_through(mock, launch):
    source = "import os, urllib.request as u; u.urlopen(os.environ['URL'], b'weights')"
    result = mock.trace("bash", "-c", f'{launch} "$0" -c "$1"', PYTHON, source, expect=NO_CUDA)
    assert (mock.requests, told(result)) == ([], {"127.0.0.1": 1})


def test_what_is_said_of_an_upload_holds_no_secret(mock):
    source = "import os, sys, requests; requests.post(f'{os.environ[\"URL\"]}/hook/{sys.argv[2]}')"
    result = mock.trace(PYTHON, "-c", source, "--token", "hush", expect=NO_CUDA)
    assert "(POST /hook/***)" in result.stderr
