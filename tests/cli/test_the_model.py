"""Whatever else a program does with modules, the answers are about the model that it trains."""

import pytest

from harness import Script, answer, info, peaks, simulate

PROGRAM = """
    import copy, sys
    torch.zeros(1, device="cuda")
    layers = [nn.Conv2d(3, 32, 3, padding=1)]
    for _ in range(8):
        layers += [nn.SiLU(), nn.Conv2d(32, 32, 3, padding=1)]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1))
    tiny = torch.zeros(1, 3, 32, 32)
    if "on the host" in sys.argv:
        with torch.no_grad():
            model(tiny)
    if "a copy" in sys.argv:
        copy.deepcopy(model).cuda()(tiny.cuda()).sum().backward()
    if "in another type" in sys.argv:
        with torch.no_grad():
            model.cuda().double()(tiny.cuda().double())
    model.float().cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        with torch.autocast("cuda"):
            loss = model(torch.zeros(32, 3, 256, 256).cuda()).mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
"""
QUESTIONS = ("--bs 96", "--parallel dp --world 4", "--world 2", "--freeze 0,2", "--amp off")


def answers(folder, trial):
    program = Script(folder, PROGRAM)
    program.run(arguments=[trial])
    facts = info(program.trace)
    results = [simulate(program.trace, *one.split()) for one in QUESTIONS]
    advice = answer("advise", program.trace, "--gpu", 1060, "--bs", 96, expect=(0, 1))
    return {
        "parameters": facts["parameters"],
        "batch": facts["batch"],
        "allocated": pytest.approx([peaks(one)[0] for one in results], rel=0.001),
        "doubts": [{doubt["id"] for doubt in one["doubts"]} for one in results],
        "advice": advice["options"][0]["changes"],
    }


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    found = answers(tmp_path_factory.mktemp("plain"), "none")
    assert (found["parameters"], found["batch"]) == (74_880, 32)
    return found | {"allocated": found["allocated"].expected}


@pytest.mark.parametrize("trial", ["on the host", "a copy", "in another type"])
def test_a_trial_before_training_changes_no_answer(tmp_path, plain, trial):
    assert answers(tmp_path, trial) == plain


@pytest.mark.parametrize(
    "sharding",
    [
        "[fully_shard(one) for one in (*model, model)]; optimizer = AdamW(model.parameters())",
        "model = DDP(model); optimizer = Zero(model.parameters(), AdamW)",
    ],
    ids=["fsdp2", "zero"],
)
def test_a_shard_of_the_optimizers_state_is_optimizer_state(script, sharding):
    program = script(f"""
        from torch.distributed.fsdp import fully_shard
        from torch.distributed.optim import ZeroRedundancyOptimizer as Zero
        from torch.nn.parallel import DistributedDataParallel as DDP
        from torch.optim import AdamW
        torch.distributed.init_process_group("nccl")
        model = nn.Sequential(*[nn.Linear(1024, 1024, bias=False) for _ in range(8)]).cuda()
        {sharding}
        for _ in range(3):
            model(torch.randn(8, 1024, device="cuda")).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
    """)
    program.run("--bs", 8, "--world", 4)
    categories = answer("explain", program.trace)["categories"]
    assert categories["optimizer_state"] == 2 * 8 * 1024 * 1024 * 4 // 4
    assert categories["other"] == 0


def test_validation_is_seen_without_eval_mode(script):
    program = script("""
        model = nn.Linear(256, 256).cuda()
        optimizer = torch.optim.SGD(model.parameters())
        for _ in range(4):
            model(torch.ones(8, 16, 256).cuda()).sum().backward()
            optimizer.step()
            with torch.no_grad():
                model(torch.ones(8, 2048, 256).cuda())
    """)
    program.run()
    assert simulate(program.trace)["worst_step"]["phase"] == "validation"
