"""Trains one of ultralytics' detectors for an epoch: ultralytics_job.py MODEL DATA BATCH.

With `auto` for the batch, it only prints what AutoBatch gives.
"""

import sys
from typing import Any

from ultralytics import YOLO  # type: ignore[attr-defined]


def tell(trainer: Any) -> None:
    """Once the batch size has been chosen."""
    print("found", trainer.batch_size)
    sys.exit()


def refuse_retry(trainer: Any) -> None:
    """ultralytics halves a batch that ran out of memory, and starts again."""
    if trainer.batch_size != int(wanted):
        raise MemoryError("CUDA out of memory, and the batch was halved")


name, data, wanted = sys.argv[1:]
model: Any = YOLO(f"{name}.yaml")
if wanted == "auto":
    model.add_callback("on_train_start", tell)
else:
    model.add_callback("on_train_epoch_start", refuse_retry)
batch = -1 if wanted == "auto" else int(wanted)
model.train(
    data=data, epochs=1, batch=batch, imgsz=640, workers=0, plots=False, amp=False, save=False
)
