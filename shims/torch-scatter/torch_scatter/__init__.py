"""`softreduce.compat.torch_scatter` under the name that existing code imports."""

import sys

from softreduce.compat import torch_scatter as _source
from softreduce.compat.torch_scatter import *  # noqa: F403
from softreduce.compat.torch_scatter import __all__, __version__, composite, utils

sys.modules.update(
    (__name__ + name.removeprefix(_source.__name__), module)
    for name, module in list(sys.modules.items())
    if name.startswith(_source.__name__ + ".")
)
