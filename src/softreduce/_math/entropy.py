"""The entropy of a softmax. With `gap` the logits less their maximum, it is `log(mass) - mean(gap)`.

Neither term is negative, so a nearly certain line keeps its digits.
"""

from .._program import Broadcast, Elements, Line, PerLine, program
from .softmax import log_mass, masked


@program
def entropy(line: Line, x: Elements, where: Broadcast | None, scale: float) -> PerLine:
    exponentials = line.exponentials(masked(x, where), scale, for_log=True)
    rest = exponentials.rest()
    return log_mass(line, exponentials.peak, rest) - exponentials.sum_of_power_gaps() / (rest + 1)


@program
def entropy_gradient(line: Line, x: Elements, where: Broadcast | None, grad: PerLine, scale: float) -> Elements:
    exponentials = line.exponentials(masked(x, where), scale, for_log=True)
    inverse = 1 / (exponentials.rest() + 1)
    is_absent = exponentials.power == 0
    below_mean = exponentials.sum_of_power_gaps() * inverse - exponentials.gap.masked_fill(is_absent, 0)
    return (exponentials.power * below_mean * (grad * inverse * scale)).masked_fill(is_absent, 0)
