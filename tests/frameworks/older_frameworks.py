"""The frameworks that need an environment of their own: scripts/test-older-frameworks runs this."""

from pathlib import Path

from frameworks.checks import check_trained

from detection_data import write_data_set
from harness import PYTHON, trace_command


def test_effdet(tmp_path):
    _, trace = trace_command(tmp_path, "--bs 4", PYTHON, "effdet_training.py")
    assert not any(guess["decides_shape"] for guess in check_trained(trace, steps=3)["guesses"])


def test_the_yolov5_package_trains_and_validates(tmp_path):
    data = write_data_set(tmp_path / "data", images=128, size=128)
    (tmp_path / "Arial.ttf").touch()  # or it is downloaded
    env = {"YOLOV5_CONFIG_DIR": str(tmp_path), "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}
    flags = f"--cfg yolov5n.yaml --data {data} --epochs 2 --batch_size 64 --imgsz 128 --workers 2"
    command = [Path(PYTHON).with_name("yolov5"), "train", *flags.split(), "--weights=", "--noplots"]
    _, trace = trace_command(tmp_path, "--steps all --bs 64", *command, env=env)
    assert check_trained(trace, steps=4)["validation"]
    assert list(tmp_path.rglob("*.pt")) == []
