"""The conformance suite, with this folder's `kind`."""

import pytest
import torch

from ..conformance.test_attention import *  # noqa: F403
from ..conformance.test_binary import *  # noqa: F403
from ..conformance.test_divergences import *  # noqa: F403
from ..conformance.test_entropy import *  # noqa: F403
from ..conformance.test_extremes import *  # noqa: F403
from ..conformance.test_known_answers import *  # noqa: F403
from ..conformance.test_linear import *  # noqa: F403
from ..conformance.test_losses import *  # noqa: F403
from ..conformance.test_messages import *  # noqa: F403
from ..conformance.test_ordering import *  # noqa: F403
from ..conformance.test_reductions import *  # noqa: F403
from ..conformance.test_selection import *  # noqa: F403
from ..conformance.test_softmax import *  # noqa: F403
from ..conformance.test_spellings import *  # noqa: F403

# The interpreter computes masked lanes too, with NumPy.
pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    *[pytest.mark.slow] * (not torch.cuda.is_available()),
]
