"""from_pretrained() with no weights allocates as it does with them, and leaves nothing behind."""

import hashlib
import http.server
import json
import subprocess
import threading

import pytest

from bare_models import SMALL, write_model
from fine_tuning_runs import MIXTURE, NF4, fine_tune
from harness import PYTHON, assumption_names, files_in, info, peaks, printed, run, simulate

SAVE = """
import sys, transformers
config = transformers.AutoConfig.from_pretrained(sys.argv[1])
transformers.AutoModelForCausalLM.from_config(config).save_pretrained(sys.argv[1])
"""


def allocations(trace):
    lines = run("trace", "events", trace).stdout.splitlines()
    return [one.strip() for one in lines if one.split()[0] in ("allocate", "free")]


@pytest.mark.parametrize(
    ("sizes", "settings"),
    [
        ({"tie_word_embeddings": True}, {"lora": 8, "bnb": NF4}),
        (MIXTURE, {"model": {"device_map": "cuda", "dtype": "float32"}}),
    ],
    ids=["tied-nf4", "experts"],
)
def test_the_allocators_history_is_that_of_real_weights(tmp_path, sizes, settings):
    trace = fine_tune(tmp_path, "trainer.py", settings, sizes=sizes)
    assert "stand-in" in assumption_names(simulate(trace))
    made_up = peaks(info(trace)), allocations(trace)
    assert not list((tmp_path / "model").glob("*.safetensors*"))
    subprocess.run([PYTHON, "-c", SAVE, tmp_path / "model"], check=True, capture_output=True)
    trace = fine_tune(tmp_path, "trainer.py", settings, sizes=sizes)
    assert info(trace)["stand_ins"] == []
    assert len(made_up[1]) > 1000
    assert (peaks(info(trace)), allocations(trace)) == made_up


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        name = self.path.partition("?")[0].rpartition("/")[2]
        files = {"config.json": json.dumps(SMALL), "model.safetensors": "weights"}
        about = json.dumps({"id": "me/model", "sha": "c" * 40})
        content = (about if self.path.startswith("/api/") else files.get(name, "")).encode()
        self.send_response(200 if content else 404)
        self.send_header("x-error-code", "" if content else "EntryNotFound")
        self.send_header("content-length", str(len(content)))
        self.send_header("etag", hashlib.sha1(content).hexdigest())
        self.send_header("x-repo-commit", "c" * 40)
        self.end_headers()
        return content

    def do_GET(self):
        self.server.fetched.append(self.path)
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


def test_only_the_configuration_comes_from_the_hub_or_enters_the_cache(script):
    program = script("""
        from transformers import AutoModelForSequenceClassification
        model = AutoModelForSequenceClassification.from_pretrained("me/model").cuda()
        print(json.dumps([str(model.dtype), model.model.norm.weight.sum().item()]))
    """)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.fetched = []
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HUB_CACHE": str(program.folder / "cache"),
            "NO_PROXY": "127.0.0.1",
        }
        dtype, total = printed(program.run(env=env))
        hub.shutdown()
    assert dtype == "torch.bfloat16"
    assert total != 0
    assert len(info(program.trace)["guesses"]) == 1
    assert not [one for one in hub.fetched if "safetensors" in one]
    cached = files_in(program.folder / "cache")
    assert any(name.endswith("config.json") for name in cached)
    assert any(name.endswith("refs/main") for name in cached)
    assert sum(len(content) for content, _ in cached.values()) < 4096


def test_a_clone_without_lfs_and_what_a_made_up_model_decides_on_the_cpu(script):
    program = script("""
        import sys
        from transformers import AutoModelForCausalLM
        model = AutoModelForCausalLM.from_pretrained("model", dtype=torch.float32)
        model.resize_token_embeddings(8200)
        scores = model(torch.ones(1, 8, dtype=torch.long)).logits
        if sys.argv[1:]:
            assert scores.isfinite().all().item()  # reads
        model.cuda()
    """)
    folder = write_model(program.folder / "model")
    (folder / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    program.run()
    assert simulate(program.trace)["verdict"] == "fits"
    program.run(arguments=["read"])
    result = simulate(program.trace)
    assert result["verdict"] == "close"
    (doubt,) = (one for one in result["doubts"] if one["id"] == "made-up-weights")
    assert program.line_of("# reads").rpartition("/")[2] in doubt["text"]


def test_timm_needs_no_download(script):
    program = script("""
        import timm
        model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=7).cuda()
        model.bn1.weight[0].item()
    """)
    program.run(env={"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(program.folder / "cache")})
    summary = info(program.trace)
    assert "timm/resnet18.a1_in1k" in summary["stand_ins"][0]
    assert len(summary["guesses"]) == 1


def test_a_shareable_trace_does_not_name_the_model(tmp_path):
    (what,) = info(fine_tune(tmp_path, "plain_loop.py", flags="--shareable"))["stand_ins"]
    assert what.startswith("the weights of a model are not")


@pytest.mark.parametrize("saving", ["save_pretrained('kept')", "state_dict(), 'kept/base.pt')"])
def test_made_up_weights_are_not_kept(script, saving):
    start = "model." if saving.startswith("save") else "torch.save(model."
    program = script(f"""
        from transformers import AutoModelForCausalLM
        model = AutoModelForCausalLM.from_pretrained("model")
        model.save_pretrained("elsewhere")
        {start}{saving}
    """)
    write_model(program.folder / "model")
    (program.folder / "kept").mkdir()
    assert "download that model first" in program.run("--keep", "kept", expect=2).stderr
    assert sum(len(content) for content, _ in files_in(program.folder / "kept").values()) < 4096
