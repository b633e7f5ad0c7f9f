"""DDP, in which the ranks do not all need the same. The first word says how they differ."""

import io
import pathlib
import pickle

import torch
import torch.distributed as dist
from common import RANK, WORDS, WORLD, train
from torch import nn

GIB = 1 << 30
model = nn.Linear(1024, 1024).cuda()
extra = 0
if WORDS[0] == "first":
    extra = GIB * (RANK == 0)
elif WORDS[0] == "remainder":
    extra = GIB * (RANK == WORLD - 1)
elif WORDS[0] == "by-rank":
    extra = GIB // 4 * [0, 1, 2, 9, 3, 2, 1, 4][RANK]
elif WORDS[0] == "middle":
    extra = GIB * (RANK == 5)
elif WORDS[0] == "prepared":
    prepared = pathlib.Path("prepared/data/bytes.txt")
    if RANK == 0:
        prepared.parent.mkdir(parents=True)
        prepared.write_text(str(GIB))
    dist.barrier()
    extra = int(prepared.read_text()) * (RANK == 2)
    prepared.write_text(str(GIB))
elif WORDS[0] == "logged":
    loss = torch.zeros((), device="cuda")
    for peer in range(1, WORLD) if RANK == 0 else [0]:
        (dist.recv if RANK == 0 else dist.send)(loss, peer)
elif WORDS[0] == "no-step":
    torch.empty(GIB * (RANK == 1), dtype=torch.uint8, device="cuda")
    dist.destroy_process_group()
    raise SystemExit
elif WORDS[0] == "told":
    settings = [{"bytes": GIB} if RANK == 0 else None]
    dist.broadcast_object_list(settings)
    extra = settings[0]["bytes"] * (RANK > 0)
elif WORDS[0].startswith("agreed"):
    # All pad to the longest, which is rank 2's, and the first has as much again of its own.
    length = torch.tensor([GIB if RANK == 2 else GIB // 8], device="cuda")
    lengths = [torch.empty_like(length) for _ in range(WORLD)]
    if WORDS[0] == "agreed-by-max":
        dist.all_reduce(length, dist.ReduceOp.MAX)
    elif WORDS[0] == "agreed-by-list":
        dist.all_gather(lengths, length)
        length = max(int(one) for one in lengths)
    elif WORDS[0] == "agreed-by-tensor":
        dist.all_gather_into_tensor(whole := torch.cat(lengths), length)
        length = whole.max()
    elif WORDS[0] == "agreed-by-gloo":
        length = length.cpu()
        dist.all_reduce(length, dist.ReduceOp.MAX, dist.new_group(backend="gloo"), True).wait()
    else:
        dist.all_gather_object(lengths, int(length))
        length = max(lengths)
    extra = int(length) + GIB * (RANK == 0)
elif WORDS[0] == "on-small-cards":
    length = torch.tensor([GIB if RANK == 2 else GIB // 8], device="cuda")
    extra = int(length)
    dist.all_reduce(length, dist.ReduceOp.MAX)
    if torch.cuda.mem_get_info()[1] < 20 * GIB:
        extra = int(length) + GIB * (RANK == 0)
elif WORDS[0] == "wrapped":
    total = torch.tensor([(1 << 31) - 1 - RANK], dtype=torch.int32, device="cuda")
    dist.all_reduce(total)
    extra = GIB * (int(total) == -3)
elif WORDS[0] == "turned":
    sides = torch.tensor([(1 << 15, 1 << 10), (1 << 10, 1 << 15)][RANK], device="cuda")
    dist.all_reduce(sides, dist.ReduceOp.MAX)
    extra = int(sides.prod())
elif WORDS[0] == "cached":
    dist.all_reduce(torch.tensor(RANK, device="cuda"))
    if RANK == 0 and not (cache := pathlib.Path("cache.txt")).exists():
        extra = GIB * cache.write_text("x")
elif WORDS[0] == "pickled":
    own = torch.tensor(list(pickle.dumps("x" * (50 - 20 * RANK)).ljust(99)), dtype=torch.uint8)
    sizes, parts = torch.empty(WORLD, dtype=torch.int64).cuda(), own.repeat(WORLD).cuda()
    dist.all_gather_into_tensor(sizes, torch.tensor([65 - 20 * RANK], device="cuda"))
    dist.all_gather_into_tensor(parts, own.cuda())
    for part, size in zip(parts.view(WORLD, -1).tolist(), sizes.tolist(), strict=True):
        pickle.loads(bytes(part[:size]))
elif WORDS[0] == "counted":
    dist.all_reduce(torch.tensor(RANK, device="cuda"))
    extra = GIB * (RANK == 0)
    with pathlib.Path("runs.txt").open("a") as runs:
        runs.write("once")
elif WORDS[0] == "checkpoint":
    saved = io.BytesIO()
    torch.save(torch.zeros(GIB // 64, device="cpu"), saved)
    state = [torch.load(io.BytesIO(saved.getvalue()), map_location="cuda:0") for _ in range(32)]
    del state
elif WORDS[0] == "fails":
    assert RANK == 0, "only the first rank has that file"
held = torch.empty(extra, dtype=torch.uint8, device="cuda")
wrapped = nn.parallel.DistributedDataParallel(model)
rows = int(WORDS[1]) // WORLD if len(WORDS) > 1 else 64
train(model.parameters(), lambda: wrapped(torch.ones(rows, 1024, device="cuda")).sum().backward())
