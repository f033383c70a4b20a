from softreduce.compat.torch_scatter.testing import *  # noqa: F403
