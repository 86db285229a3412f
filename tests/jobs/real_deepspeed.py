"""Runs DeepSpeed's own launcher modules, with stand-ins for the rest of a package that needs a GPU build of PyTorch.

The folder that holds it as `deepspeed/__init__.py` goes into PYTHONPATH, and DEEPSPEED_PACKAGE names the real package.
"""

import logging
import os
import sys
import types

__path__ = [os.environ["DEEPSPEED_PACKAGE"]]
ACCELERATOR = types.SimpleNamespace(device_count=lambda: 0, export_envs=lambda: ["NCCL"])
for name, members in {
    "utils": {"logger": logging.getLogger(), "get_numactl_cmd": None},
    "autotuning": {"Autotuner": None},
    "elasticity": {"is_torch_elastic_compatible": lambda: True},
    "accelerator": {"get_accelerator": lambda: ACCELERATOR},
}.items():
    sys.modules[f"deepspeed.{name}"] = types.SimpleNamespace(**members)
