"""Python runs this as it starts, because `trace run` puts its folder first on PYTHONPATH.

It is apart from the package, whose folder is on the path of an environment's every Python.
"""

import importlib.machinery
import importlib.util
import os
import sys

HERE = os.path.realpath(os.path.dirname(__file__))


def _run_the_users_own() -> None:
    elsewhere = [folder for folder in sys.path if os.path.realpath(folder) != HERE]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", elsewhere)
    if spec is not None and spec.loader is not None:
        module = importlib.util.module_from_spec(spec)
        sys.modules["sitecustomize"] = module
        spec.loader.exec_module(module)


if "VRAMCAST_RUN" in os.environ:
    # PYTHONPATH names a link that goes with the run, and tracebacks should outlast it.
    link = os.path.dirname(os.path.dirname(__file__))
    sys.path[:] = [
        os.path.realpath(one) if os.path.dirname(one) == link else one for one in sys.path
    ]
    writes_none, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    from vramcast import bytecode

    sys.dont_write_bytecode = writes_none
    if "VRAMCAST_LAYER" in os.environ:
        bytecode.keep_in_cache()
    from vramcast import forking, startup

    is_server = forking.enter()
    startup.install()
    if not is_server:
        startup.begin_run()
_run_the_users_own()
