"""What is downloaded into a cache really lands, and nothing else that is put there does."""

import hashlib
import http.server
import threading

import pytest

from harness import printed
from user_trees import everything_in

COMMIT = "c" * 40


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        content = self.path.rpartition("/")[2].encode() * 1000
        self.send_response(200)
        self.send_header("content-length", str(len(content)))
        self.send_header("etag", hashlib.sha1(content).hexdigest())
        self.send_header("x-repo-commit", COMMIT)
        self.end_headers()
        return content

    def do_GET(self):
        self.server.fetched.append(self.path.rpartition("/")[2])
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.fetched = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_downloads_land_and_what_is_computed_does_not(script, hub):
    program = script("""
        import os
        from huggingface_hub import hf_hub_download
        url, folder = os.environ["HF_ENDPOINT"], torch.hub.get_dir() + "/checkpoints"
        early = hf_hub_download("me/model", "config.json")
        junk = torch.ones(2, device="cuda")
        late = hf_hub_download("me/model", "weights.bin")
        hf_hub_download("me/model", "local.bin", local_dir="local")
        os.makedirs(folder, exist_ok=True)
        torch.save(junk, f"{folder}/best.pt")
        if not os.path.exists(f"{folder}/resnet.pth"):
            torch.hub.download_url_to_file(f"{url}/resnet.pth", f"{folder}/resnet.pth")
        torch.hub.download_url_to_file(f"{url}/beside.pth", "beside.pth")
        seen = [open(one).read()[:6] for one in (early, late, f"{folder}/resnet.pth")]
        for path in (late, f"{folder}/resnet.pth", os.path.dirname(late) + "/tuned.bin"):
            torch.save(junk, path)
        hf_hub_download("me/model", "weights.bin")
        print(json.dumps(seen))
    """)
    env = {
        "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
        "HF_HUB_CACHE": str(program.folder / "caches/hub"),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "TORCH_HOME": str(program.folder / "caches/torch"),
        "NO_PROXY": "127.0.0.1",
    }
    for _ in range(2):
        assert printed(program.run(env=env)) == ["config", "weight", "resnet"]
    cached = ["config.json", "weights.bin", "resnet.pth"]
    assert [hub.fetched.count(name) for name in [*cached, "local.bin"]] == [1, 1, 1, 2]
    files = everything_in(program.folder)
    assert {name.partition("/")[0] for name in files} == {"caches", "train.py"}
    model = program.folder / "caches/hub/models--me--model"
    assert (model / "refs/main").read_text() == COMMIT
    landed = [*(model / "snapshots" / COMMIT).iterdir(), *program.folder.glob("caches/torch/*/*/*")]
    assert {one.name: one.read_text() for one in landed} == {one: one * 1000 for one in cached}
