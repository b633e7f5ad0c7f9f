"""The edges and the saves that a trace records, against what autograd itself shows."""

from collections import Counter

import pytest

from harness import Script, printed
from trace_reading import events, operator_name, read_trace


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    program = Script(
        tmp_path_factory.mktemp("graph"),
        """
        x, w = (torch.ones(8, 8, device="cuda", requires_grad=True) for _ in range(2))
        left, right = (x @ w).split(4)
        hidden = left.sin()
        unused = hidden.cos()
        loss = (hidden * right).sum() + hidden.tan().sum() + (w * 2).sum()
        edges, waiting, seen = [], [loss.grad_fn], set()
        while waiting:
            node = waiting.pop()
            for target, position in node.next_functions:
                if target is not None:
                    edges.append([node.name(), target.name(), position])
                    waiting += [] if target in seen else [target]
                    seen.add(target)
        loss.backward()
        del unused
        print(json.dumps(edges))
        """,
    )
    program.edges = printed(program.run())
    return program


def test_the_edges_are_autograds(program):
    trace = read_trace(program.trace)
    nodes = {one.node.id: one for one in events(trace, "operator_begin") if one.HasField("node")}
    recorded = [
        (operator_name(trace, one), operator_name(trace, nodes[target]), position)
        for one in nodes.values()
        for target, position in zip(one.node.next, one.node.inputs, strict=True)
    ]
    assert Counter(recorded) == Counter(map(tuple, program.edges))
    assert ("MulBackward0", "SplitBackward0", 1) in recorded


def test_a_release_names_its_save(program):
    trace = read_trace(program.trace)
    savers, calls, releases = {}, [], []
    for event in trace.events:
        kind = event.WhichOneof("kind")
        if kind == "operator_begin":
            calls.append(operator_name(trace, event.operator_begin))
        elif kind == "operator_end":
            calls.pop()
        elif kind == "saved":
            savers[event.save] = calls[-1], event.saved.tensor.storages[0]
        elif kind == "saved_released":
            saver, storage = savers.pop(event.save)
            assert storage == event.saved_released
            releases.append((saver, calls[-1].rpartition(" ")[2] if calls else None))
    assert not savers
    assert set(releases) == {
        ("aten::mm", "MmBackward0"),
        ("aten::sin", "SinBackward0"),
        ("aten::mul", "MulBackward0"),
        ("aten::tan", "TanBackward0"),
        ("aten::cos", None),
    }
