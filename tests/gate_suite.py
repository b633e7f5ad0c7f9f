"""A vramcast.toml in a folder of its own."""

import json
import textwrap

from harness import SAMPLE, answer, refusal, run

# Jobs on this need no PyTorch, and take a tenth of a second.
TRACE = f"trace = {json.dumps(str(SAMPLE))}"


class Suite:
    def __init__(self, folder, text):
        folder.mkdir(exist_ok=True)
        self.folder = folder
        self.path = folder / "vramcast.toml"
        self.baseline = folder / "vramcast.baseline.toml"
        self.path.write_text(textwrap.dedent(text).lstrip())

    def edit(self, old, new, name="vramcast.toml"):
        path = self.folder / name
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def run(self, *flags, **options):
        return run("vramcast", "check", *flags, cwd=self.folder, **options)

    def jobs(self, *flags, expect=0, **options):
        whole = answer("check", *flags, expect=expect, cwd=self.folder, **options)
        assert (whole["schema"], whole["passed"]) == (1, expect == 0)
        return {job["name"]: job for job in whole["jobs"]}

    def job(self, *flags, **options):
        (job,) = self.jobs(*flags, **options).values()
        return job

    def refusal(self, *flags):
        return refusal("vramcast", "check", *flags, cwd=self.folder)


def trace_jobs(*names, gpu="a100-40gb"):
    jobs = "".join(f"[[job]]\nname = {json.dumps(name)}\n{TRACE}\n" for name in names)
    return f'[defaults]\ngpu = "{gpu}"\n{jobs}'


def reason_ids(job):
    return [reason.partition(":")[0] for reason in job["reasons"]]
