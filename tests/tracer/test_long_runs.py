"""`--steps all`: repeats are left out, and the worst step is named."""

import pytest

from harness import MIB, assumption_names, info, peaks, printed, run, simulate

EPOCHS = """
    import random, sys
    steps, batch = map(int, sys.argv[1:])
    model = nn.Sequential(nn.Conv2d(16, 64, 3), nn.BatchNorm2d(64), nn.Conv2d(64, 8, 3)).cuda()
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    draw, losses = random.Random(0), []
    for step in range(1, steps + 1):
        size = 200 if step == 77 else draw.choice([96, 128, 160])
        loss = model(torch.empty(batch, 16, size, size, device="cuda")).sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 25 == 0:
            with torch.no_grad():
                model.eval()
                for _ in range(20):
                    model(torch.empty(batch, 16, 128, 128, device="cuda")).sum().item()
            model.train()
"""


def test_ten_times_the_steps_make_no_larger_a_trace_and_the_same_answer(script):
    program = script(EPOCHS)
    program.run("--steps", "all", arguments=[100, 8])
    short = info(program.trace)
    program.run("--steps", "all", "--bs", 8, arguments=[1000, "{bs}"])
    long = info(program.trace)
    assert (long["steps"], long["validation"]) == (1000, True)
    assert long["operators"] < 1.5 * short["operators"]
    assert long["repeated_passes"] > 1700

    answer = simulate(program.trace)
    assert peaks(answer) == peaks(long)
    assert answer["worst_step"] == {
        "step": 77,
        "phase": "backward",
        "shapes": ["Float[8,16,200,200]"],
    }
    assert (
        "step 77, backward phase, traced with Float[8,16,200,200]"
        in run("simulate", program.trace).stdout
    )
    larger = simulate(program.trace, "--bs", 40, "--verify")
    assert peaks(larger) == pytest.approx(peaks(larger["verified"]), rel=0.02)
    smaller_card = answer["peak_allocated_bytes"] * 3 // 4 + answer["context_bytes"]
    assert simulate(program.trace, "--memory", smaller_card)["oom"]["step"] == 77


def test_validation_is_where_it_runs_out(script):
    program = script("""
        model = nn.Linear(1024, 1024).cuda()
        optimizer = torch.optim.SGD(model.parameters())
        for _ in range(50):
            model(torch.empty(64, 1024, device="cuda")).sum().backward()
            optimizer.step()
        with torch.no_grad():
            kept = [model.eval()(torch.empty(1 << 15, 1024, device="cuda")) for _ in range(150)]
    """)
    program.run()
    assert simulate(program.trace, "--gpu", "t4")["verdict"] == "fits"
    program.run("--steps", "all")
    answer = simulate(program.trace, "--gpu", "t4")
    assert (answer["verdict"], answer["oom"]["phase"]) == ("oom", "validation")
    assert answer["oom"]["shapes"] == ["Float[32768,1024]"]
    assert peaks(answer) == peaks(info(program.trace))


@pytest.mark.parametrize("seed", range(3))
def test_what_outlives_the_passes_left_out_is_still_there(script, seed):
    program = script(f"""
        import random
        draw, kept = random.Random({seed}), []
        model = nn.Linear(64, 64).cuda()
        optimizer = torch.optim.SGD(model.parameters())
        for step in range(600):
            output = model(torch.empty(draw.choice([8, 16, 24]), 64, device="cuda"))
            output.sum().backward()
            optimizer.step()
            kept.append(output.detach())
            if draw.random() < 0.3:
                kept.pop(draw.randrange(len(kept)))
        last = torch.empty(1 << 28, device="cuda")
        print(json.dumps(torch.cuda.memory_allocated()))
    """)
    allocated = printed(program.run("--steps", "all"))
    assert info(program.trace)["repeated_passes"] > 500
    assert simulate(program.trace)["peak_allocated_bytes"] == allocated > 1025 * MIB


def test_a_run_cut_short_says_that_its_shapes_vary(script):
    program = script(EPOCHS)
    program.run("--steps", 10, arguments=[100, 8])
    assert "shapes-vary" in assumption_names(simulate(program.trace))
