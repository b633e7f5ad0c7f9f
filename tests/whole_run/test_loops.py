"""`--steps auto` reaches what a long run does late, whatever its loops are like.

Each program takes a large block at one moment, so the trace's peak says whether that was reached.
"""

import pytest
from loop_harness import traced

from harness import GIB, MIB, info, printed, run, simulate

# With the number of steps that each takes.
LATE = {
    "equality": (200_000, "for step in range(200_000):\n train()\n if step == 123_457: late()"),
    "period": (90_000, "for step in range(1, 90_001):\n train()\n if not step % 40_001: late()"),
    "guarded": (
        50_000,
        "for step in range(50_000):\n train()\n if step % 1000 == 0 and step > 31_500: late()",
    ),
    "window": (
        50_000,
        "for step in range(50_000):\n train()\n if 0.41 < step / 50_000 < 0.42: late()",
    ),
    "set": (50_000, "for step in range(50_000):\n train()\n if step in {7777, 99_999}: late()"),
    "since": (
        50_000,
        """
        last = 0
        for step in range(50_000):
            train()
            if step - last >= 20_011:
                last = step
                late()
        """,
    ),
    "while": (
        70_000,
        """
        def main():
            step = 0
            while True:
                train()
                step += 1
                if step == 45_678: late()
                if step >= 70_000: break
        main()
        """,
    ),
    "epochs": (
        300 * 97,
        """
        class Trainer:
            def fit(self):
                self.state = {"step": 0}
                for self.epoch in range(300):
                    for _ in range(97):
                        train()
                        self.state["step"] += 1
                        if self.state["step"] % 12_345 == 0: late()
        Trainer().fit()
        """,
    ),
    "schedule": (
        200 * 50,
        """
        rows = [8] * 200
        rows[77] = 1 << 22
        for epoch in range(200):
            for _ in range(50): train(rows[epoch])
        """,
    ),
    "accumulation": (
        20_000,
        """
        updates = 0
        for i, _ in enumerate(range(80_000)):
            model(torch.empty(8, 64, device="cuda")).sum().backward()
            if (i + 1) % 4 == 0:
                optimizer.step()
                updates += 1
                if updates == 13_001: late()
        """,
    ),
    "cycled loader": (
        40_000,
        """
        def forever():
            while True: yield from DataLoader(Lengths(400), 4, collate_fn=padded)
        for step, batch in zip(range(40_000), forever()):
            train()
            if step == 29_999: late()
        """,
    ),
    "end of a pulled loader": (
        60_000,
        """
        loader = DataLoader(Lengths(100_000), 4, collate_fn=padded)
        batches = iter(loader)
        for step in range(60_000):
            try:
                next(batches)
            except StopIteration:
                late()
                batches = iter(loader)
            train()
        """,
    ),
    "longest sample": (
        5000,
        """
        data = Lengths(20_000, longest_at=12_345)
        for batch in DataLoader(data, 4, shuffle=True, num_workers=1, collate_fn=padded):
            train(batch.shape[1] * 1024)
        """,
    ),
    "listed labels": (
        25_000,
        """
        import time
        class Slow(Dataset):
            def __init__(self):
                self.labels = [[0] * (4096 if i == 66_666 else 1 + i % 7) for i in range(100_000)]
            def __len__(self): return len(self.labels)
            def __getitem__(self, index):
                time.sleep(0.0005)
                return torch.tensor(self.labels[index])
        for batch in DataLoader(Slow(), 4, shuffle=True, collate_fn=padded):
            train(batch.shape[1] * 1024)
        """,
    ),
    "drawn in collation": (
        5000,
        """
        import time
        class Scales(Dataset):
            calls, rows = 0, 8
            def __init__(self): self.names = [f"{i}.jpg" for i in range(20_000)]
            def __len__(self): return len(self.names)
            def __getitem__(self, index):
                time.sleep(0.02)
                return index
            def collate(self, _):
                self.calls += 1
                if self.calls % 10 == 0: self.rows = random.choice([8, 16, 24, 32, 40, 4096])
                return torch.zeros(self.rows)
        random.seed(0)
        data = Scales()
        for batch in DataLoader(data, 4, collate_fn=data.collate): train(len(batch) * 1024)
        """,
    ),
    "list of batches": (
        30_000,
        """
        batches = [torch.zeros(1, 4096 if i == 17_171 else 8) for i in range(30_000)]
        for batch in batches: train(batch.shape[1] * 1024)
        """,
    ),
    "stream": (
        20_000,
        """
        class Stream(IterableDataset):
            def __iter__(self):
                return (torch.zeros(4096 if i == 27_001 else 8 + i % 5) for i in itertools.count())
        batches, step = iter(DataLoader(Stream(), 2, collate_fn=padded)), 0
        while step < 20_000:
            train(next(batches).shape[1] * 1024)
            step += 1
        """,
    ),
    "slices of a shuffled list": (
        20_000,
        """
        data = [[0] * (4096 if i == 55_555 else 8 + i % 5) for i in range(80_000)]
        order = torch.randperm(len(data)).numpy()
        for i in range(0, len(data), 4): train(max(len(data[j]) for j in order[i : i + 4]) * 1024)
        """,
    ),
    "table of weights": (
        30_000,
        """
        import numpy
        weights = numpy.repeat([0.0, 0.5, 0.0], [18_500, 1000, 10_500])
        for epoch in range(60):
            for i in range(500):
                train()
                if weights[epoch * 500 + i] > 0: late()
        """,
    ),
    **{
        name: (50_000, f"import numpy\n{start}\nfor step in range(50_000):\n train()\n {turn}")
        for name, (start, turn) in {
            "array": ("marks = numpy.array([31_007])", "if step in marks: late()"),
            "numpy's number": ("at = numpy.int64(31_007)", "if step == at: late()"),
            "numpy's number first": ("at = numpy.int64(31_007)", "if at == step: late()"),
            "fraction": ("", "if ((step + 1) / 31_007).is_integer(): late()"),
            "class": (
                "class Plan: at = {31_007: 1}\nplan = Plan()",
                "if plan.at.get(step): late()",
            ),
            "buffer": (
                "model.register_buffer('n', torch.zeros((), dtype=torch.long, device='cuda'))",
                "if model.n.add_(1).item() % 20_000 == 0: late()",
            ),
            "optimizer's count": (
                "optimizer = torch.optim.Adam(model.parameters())",
                "if int(optimizer.state[model[0].bias]['step']) % 20_000 == 0: late()",
            ),
            "history": (
                "history = {}",
                "history[step] = 1\n if step == 49_999 and len(history) == 50_000: late()",
            ),
        }.items()
    },
    "drawn size": (
        100_000,
        """
        random.seed(0)
        rows = 8
        for step in range(100_000):
            if step % 1000 == 999: rows = random.choice([8, 16, 24, 32, 40, 48, 1 << 22])
            train(rows)
        """,
    ),
}


@pytest.mark.parametrize("flags", [(), ("--enforce",)])
def test_a_late_failure_has_the_programs_own_step_number(script, flags):
    source = """
        for i in range(5000):
            if (i + 1) % 2000 == 0:
                torch.empty(20 << 30, dtype=torch.uint8, device="cuda")
            train()
    """
    program = traced(script, source, "--gpu", "t4", *flags, expect=3 if flags else 0)
    assert info(program.trace)["coverage"]["steps_passed_over"] > 1000
    assert simulate(program.trace)["oom"]["step"] == 2000


@pytest.mark.parametrize("kind", LATE)
def test_what_happens_late_is_reached(script, kind):
    steps, source = LATE[kind]
    found = info(traced(script, source).trace)
    coverage = found["coverage"]
    assert found["peak_allocated_bytes"] >= GIB
    assert coverage["steps_run"] + coverage["steps_passed_over"] == steps
    assert coverage["steps_run"] < steps / 4
    assert coverage["reached_end"]
    assert not coverage["unseen"]


def test_the_program_sees_its_counters_as_after_a_whole_run(script):
    program = traced(
        script,
        """
        schedule, losses, seen, place = torch.optim.lr_scheduler.StepLR(optimizer, 10**9), [], 0, 0
        for epoch in range(50):
            for step in range(2000):
                train()
                schedule.step()
                losses.append(0.5)
                seen += 8
                place = (place + 8) % 1001
        print(json.dumps([epoch, step, schedule.last_epoch, len(losses), seen]))
        """,
    )
    assert printed(program.result) == [49, 1999, 100_000, 100_000, 800_000]


@pytest.mark.parametrize(
    "keep",
    ["kept.append(scores)", "kept = scores if kept == [] else torch.cat([kept, scores])"],
)
def test_a_pile_is_carried_to_the_length_of_the_data(script, keep):
    source = f"""
        for _ in range(3): train()
        kept = []
        with torch.no_grad():
            for _ in range(30_000):
                scores = model(torch.empty(1024, 64, device="cuda"))
                {keep.replace("kept == []", "isinstance(kept, list)")}
        """
    peak = info(traced(script, source, "--time-limit", 10).trace)["peak_allocated_bytes"]
    whole = 30_000 * 256 * 1024 * (2 if "cat" in keep else 1)
    assert whole - MIB <= peak <= whole + 64 * MIB


def test_a_loader_with_a_smaller_batch_is_not_given_the_earlier_ones(script):
    source = """
        data = Lengths(40_000, longest_at=777)
        for batch in DataLoader(data, 8, collate_fn=padded): train()
        for batch in DataLoader(data, 2, collate_fn=padded): train(batch.numel() * 16)
    """
    largest = 2 * 4096 * 16 * 64 * 4
    assert 4 * largest < info(traced(script, source).trace)["peak_allocated_bytes"] < 12 * largest


def test_a_queue_is_not_taken_for_a_pile(script):
    source = """
        queue = []
        for _ in range(100_000):
            train()
            queue.append(torch.empty(1 << 18, device="cuda"))
            if len(queue) > 200: queue.pop(0)
        """
    result = simulate(traced(script, source).trace, "--memory", "1GiB", "--gpu", "t4")
    assert 200 * MIB <= result["peak_allocated_bytes"] < 230 * MIB
    assert result["verdict"] == "fits"


def test_what_the_time_limit_leaves_unseen_never_fits(script):
    source = """
        import time
        validation = DataLoader(Lengths(8))
        began = time.time()
        while time.time() - began < 3600:
            train()
        late()
        """
    program = traced(script, source, "--time-limit", 1)
    result = simulate(program.trace)
    assert result["verdict"] == "close"
    assert not result["coverage"]["reached_end"]
    assert len(result["coverage"]["unseen"]) == 2
    assert "--time-limit" in program.result.stderr
    assert "steps only" in run("simulate", program.trace, expect=1).stdout


def test_compiling_is_not_counted_against_the_time_limit(script):
    source = """
        import time
        def slow_compiler(graph, _):
            time.sleep(4)
            return graph
        compiled = torch.compile(model, backend=slow_compiler)
        for step in range(10):
            train()
            if step == 4: model = compiled
        late()
    """
    found = info(traced(script, source, "--time-limit", 2).trace)
    assert found["coverage"]["reached_end"]
    assert found["peak_allocated_bytes"] >= GIB


def test_a_program_that_only_waits_is_stopped(script):
    source = "for _ in range(5): train()\nimport time\ntime.sleep(600)"
    coverage = info(traced(script, source, "--time-limit", 1).trace)["coverage"]
    assert coverage["unseen"][0].startswith("all that follows step 5, at train.py:")


@pytest.mark.parametrize("loop", ["while True:", "for step in itertools.count():"])
def test_a_steady_loop_with_no_end_is_left(script, loop):
    result = simulate(traced(script, loop + " train()").trace)
    assert result["verdict"] == "fits"
    assert result["coverage"]["steps_run"] < 1000


def test_a_program_that_fails_for_the_steps_passed_over_is_run_without(script):
    source = """
        done = set()
        for step in range(1500):
            train()
            done.add(str(step))
        assert len(done) == 1500
        """
    program = traced(script, source)
    assert info(program.trace)["steps"] == 1500
    assert "run again" in program.result.stderr


def test_a_tail_that_was_not_seen_is_a_doubt_that_narrows(script):
    """The lengths are log-normal and evenly drawn, so it does not matter where the looking ends."""
    source = """
        import math, statistics
        class Drawn(Dataset):
            def __len__(self): return 3_000_000
            def __getitem__(self, index):
                share = (index + 1) * (5**0.5 - 1) / 2 % 1
                return torch.zeros(int(math.exp(statistics.NormalDist(4, 0.5).inv_cdf(share))) + 1)
        for batch in DataLoader(Drawn(), 8, collate_fn=padded): train(batch.shape[1] * 256)
        """

    def doubt(limit):
        result = simulate(traced(script, source, "--time-limit", limit).trace)
        (found,) = (one for one in result["doubts"] if one["id"] == "shapes-vary")
        return found["more_bytes"] / result["peak_allocated_bytes"]

    assert doubt(2) > doubt(12) > 0


@pytest.mark.parametrize(("collects", "verdict"), [("", "close"), ("gc.collect(1)", "fits")])
def test_memory_that_waits_for_the_collector_is_a_doubt(script, collects, verdict):
    source = f"""
        import gc
        for _ in range(20_000):
            train()
            record = [torch.empty(1 << 20, device="cuda")]
            record.append(record)
            del record
            {collects}
        """
    result = simulate(traced(script, source, "--time-limit", 10).trace, "--gpu", "h200")
    assert result["verdict"] == verdict
    assert any(one["id"] == "collector" for one in result["doubts"]) == (verdict == "close")


def test_a_stated_number_of_steps_is_all_that_the_verdict_speaks_of(script):
    program = traced(script, LATE["equality"][1], "--steps", 5)
    assert "for the first 5 steps only" in run("simulate", program.trace).stdout


def test_steps_of_many_sizes_may_strand_more_in_another_order(script):
    def margin_and_doubts(sizes):
        source = f"""
        for rows in [{sizes}] * 3:
            logits = model(torch.empty(rows << 16, 64, device="cuda"))
            logits.sum().backward()
            kept = logits[: 1 << 14].detach().clone()  # in a segment that an activation has left
            del logits
            optimizer.step()
        """
        result = simulate(traced(script, source, "--steps", "all").trace)
        doubts = [one["more_bytes"] for one in result["doubts"] if one["id"] == "fragmentation"]
        return result["margin_bytes"], doubts

    margin, (allowed,) = margin_and_doubts("30, 8, 5, 3, 7")
    reordered, _ = margin_and_doubts("8, 5, 3, 7, 30")
    assert allowed == pytest.approx(margin - reordered, rel=0.25)
    assert not margin_and_doubts("30, 30, 30, 7")[1]
