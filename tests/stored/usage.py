"""Uses a stored thing as its owner would."""

import numpy as np
import torch
from transformers import PreTrainedModel

import softreduce as sr


def results_of(thing, inputs):
    """Returns its results, with the gradients of its parameters and of a first input of floats."""
    first, *others = inputs
    first = first.clone().requires_grad_(first.is_floating_point())
    thing = thing.module() if isinstance(thing, torch.export.ExportedProgram) else thing
    facts = []
    if isinstance(thing, sr.Groups):
        results = [sr.group_softmax(first, thing), sr.group_reduce(first, thing, "mean")]
        facts = [repr(np.asarray(each).tolist()) for each in (thing.size, thing.index, thing.counts, thing.keys)]
    elif isinstance(thing, PreTrainedModel):
        output = thing(first, labels=first)
        results, facts = [output.loss], [repr(output.logits)]
    else:
        results = thing(first, *others)
        results = list(results) if isinstance(results, tuple) else [results]
    leaves = [each for each in (first, *getattr(thing, "parameters", tuple)()) if each.requires_grad]
    gradients = torch.autograd.grad(sum(each.sin().sum() for each in results if each.requires_grad), leaves)
    return {"values": [each.detach() for each in results], "gradients": list(gradients), "facts": facts}
