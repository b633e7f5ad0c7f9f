"""What a program sees of values that were not computed."""

import os

from harness import assumption_names, info, printed, run, simulate

UNKNOWN = """
        def unknown(*shape):
            whole = torch.randn(max(torch.Size(shape).numel(), 1 << 20), device="cuda")
            return whole[: torch.Size(shape).numel()].view(shape) * 2
"""


def test_training_stays_on_its_normal_path(script):
    program = script("""
        import math
        model = nn.Linear(2048, 2048).cuda()
        optimizer = torch.optim.Adam(model.parameters())
        scaler, best = torch.amp.GradScaler(), math.inf
        while True:
            with torch.autocast("cuda"):
                outputs = model(torch.randn(4096, 2048, device="cuda"))
                loss = outputs.float().square().mean()
            for one in (outputs, outputs[:4], loss):
                assert torch.isfinite(one).all() and not one.isnan().any() and not one.isinf().any()
                assert one.isnan().sum() == 0 and not (one != one).any()
                assert not (one.abs() > 1e4).any()
                assert (one > -1e4).all() and torch.allclose(one, one)
            assert 0.1 < loss.item() < best
            best = loss.item()
            assert ((outputs[:64, 0] > 0.5) == (outputs[:64, 1] > 0.5)).sum() < 64
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 1, error_if_nonfinite=True)
            scaler.step(optimizer)
            scaler.update()
            assert scaler.get_scale() == 65536
    """)
    program.run("--steps", 10)
    assert info(program.trace)["steps"] == 10


def test_made_up_values_never_add_up_to_a_loss_that_is_not_finite(script):
    program = script(
        UNKNOWN
        + """
        x = unknown(64)
        x.tolist()
        print(json.dumps([(x - 2).log().sum().item(), (x * 1e3).exp().sum().item()]))
    """
    )
    assert all(0 < value <= 1 for value in printed(program.run()))


def test_a_loop_that_never_steps_is_pointed_out(script):
    program = script("nn.Linear(4, 4).cuda()(torch.ones(4, device='cuda')).sum().backward()")
    assert "no optimizer took a step" in program.run().stderr


def test_selections_are_bounded_and_counts_of_them_agree(script):
    program = script(
        UNKNOWN
        + """
        from torchvision.ops import nms
        found = []
        for count in (1000, 1 << 22, 1 << 26):
            scores = unknown(count)
            mask = scores > 0.3
            found.append([bool(mask.any()), mask.sum().item(), len(scores[mask])])  # mask
        scores = unknown(1000)
        scores[scores < 0] = scores[scores < 0] * 2
        kept = nms(unknown(1000, 4), scores, 0.5)
        rows = unknown(1000, 3)
        found.append([*map(len, (kept, rows.unique(dim=0), scores.nonzero(), kept.unique()))])
        repeats = unknown(1000).long()
        found.append([len(rows.repeat_interleave(repeats, 0)), int(repeats.bincount().sum())])
        length = (unknown(1000) > 0.3).sum().item()  # length
        scores[:length].sum().item()  # scalar
        print(json.dumps(found))
    """
    )
    result = program.run()
    counts = [[True, count, count] for count in (1000, 1 << 22, 1 << 26)]
    assert printed(result) == [*counts, [1000] * 4, [1000] * 2]
    guesses = info(program.trace)["guesses"]
    shaping = {guess["source"] for guess in guesses if guess["decides_shape"]}
    assert {program.line_of("# mask"), program.line_of("# length")} <= shaping
    assert program.line_of("# scalar") in {guess["source"] for guess in guesses} - shaping
    assert program.line_of("# mask") in run("trace", "info", program.trace).stdout
    assert "guesses" in assumption_names(simulate(program.trace))


def test_chosen_indices_are_valid_and_spread(script):
    program = script(
        UNKNOWN
        + """
        values, experts = unknown(4096, 8).topk(2)
        order = unknown(3, 500).argsort()
        tokens = [unknown(2, 50_000).argmax(1).tolist() for _ in range(50)]
        print(json.dumps([
            experts.flatten().bincount().tolist(), bool((experts[:, 0] != experts[:, 1]).all()),
            bool((values[:, 0] > values[:, 1]).all()), order.sort()[0].tolist(), sum(tokens, []),
        ]))
    """
    )
    loads, distinct, descending, sorted_orders, tokens = printed(program.run())
    assert (loads, distinct, descending) == ([1024] * 8, True, True)
    assert sorted_orders == [list(range(500))] * 3
    assert len(set(tokens)) == 100
    assert 1000 < min(tokens) < max(tokens) < 49_000


def test_every_route_to_the_host_gives_the_same_finite_values(script):
    program = script(
        UNKNOWN
        + """
        for rows in (30, 3000):
            costs = unknown(rows, 700)
            host = costs.cpu()
            assert 0 < host.min() < host.max() < 1
            assert len(host[0].unique()) == 700
            assert costs[17, 5].item() == host[17, 5]
            assert costs[3].tolist() == host[3].tolist()
            for route in (torch.Tensor.t, torch.clone, lambda x: x[2:, ::3]):
                assert torch.equal(route(costs).cpu().float(), route(host).float())
            assert torch.equal(costs.to("cpu", torch.half, non_blocking=True), host.half())
        print(json.dumps(host[-1].tolist()))
    """
    )
    assert printed(program.run()) == printed(program.run())


def test_a_loop_that_waits_for_a_guess_to_change_is_stopped(script):
    program = script(
        UNKNOWN
        + """
        errors = unknown(8)
        while errors.sum() > 1e-9:  # endless
            pass
    """
    )
    message = program.run(expect=3).stderr
    assert f" at {os.path.basename(program.line_of('# endless'))}" in message
    assert "--compute" in message
    assert info(program.trace)["ending"] == "stuck"
    assert simulate(program.trace)["verdict"] == "close"
