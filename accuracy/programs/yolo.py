"""A model of the `yolov5` package: trained as its train.py does, or probed by its AutoBatch."""

import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import yaml

os.environ["YOLOV5_CONFIG_DIR"] = tempfile.gettempdir()
import yolov5
from yolov5.models.yolo import Model
from yolov5.utils import autobatch
from yolov5.utils.loss import ComputeLoss
from yolov5.utils.torch_utils import ModelEMA, smart_optimizer

PACKAGE = Path(yolov5.__file__).parent


def train(model: Any, batch: int, size: int) -> None:
    """Under AMP, with a moving average of the weights."""
    model.hyp = yaml.safe_load((PACKAGE / "data/hyps/hyp.scratch-low.yaml").read_text())
    optimizer = smart_optimizer(model, "SGD", 0.01, 0.937, 5e-4)
    average, compute_loss, scaler = ModelEMA(model), ComputeLoss(model), torch.amp.GradScaler()
    targets = torch.tensor([[image, 0, 0.5, 0.5, 0.2, 0.3] for image in range(batch)])
    for _ in range(3):
        images = torch.empty(batch, 3, size, size, dtype=torch.uint8, device="cuda").float() / 255
        with torch.autocast("cuda"):
            predictions = model(images)
            loss, _ = compute_loss(predictions, targets.cuda())
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad(set_to_none=False)
        average.update(model)


def probe(model: Any, size: int, answer: Path) -> None:
    """Writes the gigabytes that AutoBatch saw reserved at each batch size, and what it picks."""
    profile, seen = autobatch.profile, []

    def watched(*arguments: Any, **options: Any) -> Any:
        seen.extend(profile(*arguments, **options))
        return seen

    autobatch.profile = watched
    picked = autobatch.check_train_batch_size(model, size)
    answer.write_text(json.dumps({"reserved": [one and one[2] for one in seen], "picked": picked}))


settings = json.loads(sys.argv[1])
built = Model(str(PACKAGE / "models" / f"{settings['model']}.yaml"), nc=settings["classes"]).cuda()
if "answer" in settings:
    probe(built, settings["size"], Path(settings["answer"]))
else:
    train(built, settings["batch"], settings["size"])
