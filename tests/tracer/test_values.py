"""Shadow execution, against the same code on the CPU."""

import pytest

from harness import info, printed


def test_what_depends_only_on_labels_has_the_cpus_values(script):
    program = script("""
        def work(device):
            labels = torch.randint(-1, 9, (300, 1000), generator=torch.Generator().manual_seed(1))
            labels = labels.to(device)
            kept = labels[labels != -1]
            table = torch.zeros(4, 5, device=device)
            table[1:3, ::2] = 7
            table.t()[0].add_(1).mul_(2)
            pieces = torch.empty(6, dtype=torch.int64, device=device)
            pieces[:3], pieces[3:] = 1, torch.arange(3, device=device)
            torch._foreach_add_([table], 1)
            return [
                len(kept), kept.sum().item(), kept.unique().tolist(), kept.bincount().tolist(),
                labels[0].unique_consecutive().tolist(), table.tolist(), pieces.tolist(),
                pieces.repeat_interleave(pieces).tolist(), torch.equal(pieces, pieces.flip(0)),
                labels[:2, :9].sort(stable=True).indices.cpu().tolist(),
                (labels[0, :50] > 4).nonzero().tolist(), table.half().max(1).values.tolist(),
                pieces.clone().resize_(500)[:6].tolist(),
                nn.functional.one_hot(pieces).tolist(), table.masked_select(table > 2).tolist(),
            ]
        print(json.dumps([work("cuda"), work("cpu")]))
    """)
    on_device, on_cpu = printed(program.run())
    assert on_device == on_cpu
    assert info(program.trace)["guesses"] == []


def test_the_yolo_loss_has_the_cpus_value_and_gradient(script):
    program = script("""
        from vramcast.workloads.yolo_loss import yolo_loss
        from vramcast.workloads.yolov3 import synthetic_labels

        def work(device):
            generator = torch.Generator().manual_seed(2)
            grids = [torch.randn(4, 3, n, n, 85, generator=generator) for n in (4, 8, 16)]
            grids = [grid.to(device).requires_grad_() for grid in grids]
            loss = yolo_loss(lambda _: grids, None, synthetic_labels(4, generator).to(device))
            loss.backward()
            return [loss.item(), *(grid.grad[..., :4].count_nonzero().item() for grid in grids)]
        print(json.dumps([work("cuda"), work("cpu")]))
    """)
    on_device, on_cpu = printed(program.run())
    assert on_device == pytest.approx(on_cpu)
    assert min(on_cpu) > 0
    assert info(program.trace)["guesses"] == []


def test_random_values_repeat_and_leave_the_programs_generator_alone(script):
    program = script("""
        before = torch.get_rng_state()
        drawn = torch.randperm(20, device="cuda").tolist() + torch.rand(3, device="cuda").tolist()
        nn.functional.dropout(torch.ones(8, device="cuda"))
        print(json.dumps([drawn, torch.equal(before, torch.get_rng_state())]))
    """)
    drawn, untouched = printed(program.run())
    assert untouched
    assert sorted(drawn[:20]) == list(range(20))
    assert printed(program.run())[0] == drawn


def test_the_checks_of_distributions_pass_on_unknown_values(script):
    program = script("""
        unknown = torch.randn(1 << 20, device="cuda")[:12].view(3, 4)
        normal = torch.distributions.Normal(unknown, unknown.exp())
        choice = torch.distributions.Categorical(logits=unknown)
        shapes = [normal.log_prob(normal.rsample()).shape, choice.log_prob(choice.sample()).shape]
        print(json.dumps(shapes))
    """)
    assert printed(program.run()) == [[3, 4], [3]]


def test_every_operator_tagged_as_depending_on_data_has_the_cpus_result(script):
    program = script("""
        aten = torch.ops.aten
        def calls(device):
            ids = (torch.arange(600) * 7 % 23 // 2).to(device)
            rows, mask = ids.view(100, 6) % 2, ids > 4
            scores = torch.arange(120.0).view(10, 2, 6).sin().log_softmax(2).to(device)
            ctc = (scores, ids[1:7].view(2, 3) % 5 + 1)
            lengths = ([10, 8], [3, 2])
            sparse = torch.sparse_coo_tensor(ids[None], ids, (12,))
            system = (torch.eye(5, 3) + 1).to(device), torch.ones(5, 2).to(device)
            return {
                "index": lambda: rows[mask.view(100, 6)],
                "nonzero": lambda: [rows.nonzero(), torch.nonzero(mask, out=ids.new_empty(0))],
                "argwhere": lambda: rows.argwhere(),
                "masked_select": lambda: torch.masked_select(ids, mask, out=ids.new_empty(0)),
                "_unique": lambda: aten._unique(ids, True, True),
                "_unique2": lambda: [*ids.unique(True, True, True), mask.unique()],
                "unique_dim": lambda: rows.unique(dim=0, return_inverse=True, return_counts=True),
                "unique_consecutive": lambda: ids.unique_consecutive(True, True),
                "unique_dim_consecutive": lambda: aten.unique_dim_consecutive(rows, 0, True, True),
                "repeat_interleave": lambda: torch.repeat_interleave(ids),
                "bincount": lambda: ids.bincount(ids.double()),
                "one_hot": lambda: nn.functional.one_hot(ids),
                "_ctc_loss": lambda: [
                    aten._ctc_loss(*ctc, *lengths)[0],
                    nn.functional.ctc_loss(*ctc, *(torch.tensor(n).to(device) for n in lengths)),
                ],
                "linalg_lstsq": lambda: torch.linalg.lstsq(*system, driver="gels").solution,
                "equal": lambda: [torch.equal(ids, ids + 0), torch.equal(ids, ids + 1)],
                "allclose": lambda: [scores.allclose(scores), scores.allclose(-scores)],
                "item": lambda: ids[5].item(),
                "_local_scalar_dense": lambda: aten._local_scalar_dense(ids[7]),
                "coalesce": lambda: sparse.coalesce().values(),
            }
        def plain(value):
            if isinstance(value, (list, tuple)):
                return [plain(one) for one in value]
            return (value * 1000).long().tolist() if torch.is_tensor(value) else value
        tagged = set()
        for name in torch._C._dispatch_get_all_op_names():
            if name.startswith("aten::"):
                packet, _, overload = name[6:].partition(".")
                tags = getattr(getattr(aten, packet), overload or "default").tags
                if {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output} & set(tags):
                    tagged.add(packet)
        found = [{key: plain(one()) for key, one in calls(on).items()} for on in ("cuda", "cpu")]
        print(json.dumps([sorted(tagged), *found]))
    """)
    tagged, on_device, on_cpu = printed(program.run())
    assert set(tagged) <= set(on_cpu)
    assert on_device == on_cpu
    assert info(program.trace)["guesses"] == []


def test_random_writes_through_views_keep_known_and_unknown_apart(script):
    """On the CPU, NaN stands for unknown. Reading a known part must be exact and no guess."""
    program = script("""
        import random
        draw, unknown = random.Random(0), torch.randn(1 << 20, device="cuda")
        def view_of():
            order = draw.sample(range(3), 3)
            ends = [(draw.randrange(4), draw.randrange(4, 7)) for _ in order]
            part = tuple(slice(*pair, draw.choice([1, 1, 2])) for pair in ends)
            return lambda tensor: tensor.view(6, 6, 6).permute(order)[part]
        exact = guessed = 0
        for _ in range(60):
            pair = torch.empty(216, device="cuda"), torch.full((216,), torch.nan)
            for _ in range(30):
                view, other, action = view_of(), view_of(), draw.randrange(8)
                number = float(draw.randrange(100))
                device, host = map(view, pair)
                if action < 4:
                    device.fill_(number), host.fill_(number)
                elif action == 4:
                    device.copy_(unknown[: device.numel()].view(device.shape))
                    host.fill_(torch.nan)
                elif action == 5:
                    torch._foreach_add_([device], number)
                    host.fill_(torch.nan) if host.isnan().any() else host.add_(number)
                device, host = map(other, pair)
                if host.isnan().any():
                    guessed += 1
                    device.sum().item()  # unknown
                else:
                    exact += 1
                    assert device.tolist() == host.tolist()
        print(json.dumps([exact, guessed]))
    """)
    exact, guessed = printed(program.run())
    assert exact > 100
    (guess,) = info(program.trace)["guesses"]
    assert (guess["source"], guess["count"]) == (program.line_of("# unknown"), guessed)


@pytest.mark.parametrize("batch", [256, 257])
def test_a_mask_of_labels_is_exact_past_the_limit_for_floats(script, batch):
    program = script(f"""
        labels = torch.full(({batch}, 512), -100)
        labels[:, ::8] = 5
        states = torch.randn({batch}, 512, 64, device="cuda")
        print(len(states[labels.cuda() != -100]))
    """)
    assert printed(program.run()) == batch * 64


def test_what_triton_and_graphs_write_is_not_taken_as_known(script):
    program = script("""
        import triton, triton.language as tl
        @triton.jit
        def put(pointer, count):
            tl.store(pointer + tl.arange(0, 8), 3.0, tl.arange(0, 8) < count)
        written, untouched = torch.zeros(8, device="cuda"), torch.zeros(8, device="cuda")
        put[(1,)](written, 8)
        written.tolist()  # triton
        assert untouched.tolist() == [0] * 8
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            written.add_(untouched)
        written.zero_()
        assert written.tolist() == [0] * 8
        graph.replay()
        written.tolist()  # graph
        assert untouched.tolist() == [0] * 8
        torch._foreach_add_([untouched], [torch.randn(1 << 20, device="cuda")[:8]])
        untouched.tolist()  # foreach
    """)
    program.run()
    lines = [program.line_of(f"# {name}") for name in ("triton", "graph", "foreach")]
    assert [guess["source"] for guess in info(program.trace)["guesses"]] == lines


def test_compute_gives_the_cpus_loss_and_gradients(script):
    program = script("""
        import copy
        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.stem = nn.Sequential(
                    nn.Conv2d(8, 64, 3), nn.BatchNorm2d(64), nn.Conv2d(64, 64, 3, groups=64)
                )
                self.attention = nn.TransformerEncoderLayer(64, 2, 128, 0, batch_first=True)
                self.lstm = nn.LSTM(64, 32, 2, batch_first=True, bidirectional=True)
                self.norm = nn.RMSNorm(64)
            def forward(self, images, grid):
                maps = nn.functional.grid_sample(self.stem(images), grid, align_corners=True)
                return self.norm(self.lstm(self.attention(maps.flatten(2).mT))[0]).log_softmax(2)
        torch.manual_seed(0)
        first, images, grid = Model(), torch.randn(4, 8, 40, 40), torch.rand(4, 6, 6, 2)
        labels = torch.randint(1, 64, (20,), dtype=torch.int32)
        def work(device):
            model = copy.deepcopy(first).to(device)
            scores = model(images.to(device), grid.to(device)).transpose(0, 1)
            loss = nn.functional.ctc_loss(scores, labels.to(device), [36] * 4, [5] * 4)
            loss /= scores.mean()  # in place, so autograd keeps a copy
            loss.backward()
            kept = nn.functional.dropout(torch.ones(1 << 20, device=device)).mean().item()
            assert 0.99 < kept < 1.01
            gradients = [one.grad.norm().item() for one in model.parameters()]
            return [loss.item(), model.stem[1].running_var.sum().item(), *gradients]
        print(json.dumps([work("cuda"), work("cpu")]))
    """)
    on_device, on_cpu = printed(program.run("--compute"))
    assert info(program.trace)["guesses"] == []
    assert on_device == pytest.approx(on_cpu, rel=1e-3, abs=1e-4)
