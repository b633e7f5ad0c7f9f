"""The workloads `timm:NAME`."""

from __future__ import annotations

import timm

from vramcast import launcher
from vramcast.workloads.catalogue import refuse_unknown
from vramcast.workloads.options import Options
from vramcast.workloads.weightless import weightless_if_possible
from vramcast.workloads.workload import Workload, classifier


def build(name: str, options: Options) -> Workload:
    """At the size of the model's default configuration, unless told otherwise."""
    name = name.lower()
    try:
        known = timm.is_model(name)
        config = timm.get_pretrained_cfg(name) if known else None
    except RuntimeError:  # an unknown tag after the dot
        known = False
    if not known:
        refuse_unknown(name, "timm:", timm.list_models(), "see timm.list_models()")
    channels, height, width = config.input_size if config else (3, 224, 224)
    height, width = options.image_size(height), options.image_size(width)
    sized = {"img_size": options.size} if config and config.fixed_input_size else {}
    # Some defaults have no head, as they come from pretraining without labels.
    classes = (config.num_classes if config else 0) or 1000
    try:
        model = weightless_if_possible(
            lambda: timm.create_model(name, pretrained=False, num_classes=classes, **sized)
        )
    except (AssertionError, ValueError) as error:
        launcher.refuse(f"timm:{name} cannot be built for --size {height}: {error}")
    return classifier(model, (options.batch, channels, height, width), (options.batch,))
