"""Saves one of each thing that a user can store, with its results: `python -m tests.stored.save FOLDER`.

Run it at a release whose formats are new, and never again for a folder that exists.
"""

import io
import pickle
import sys
import zipfile
from pathlib import Path

import numpy as np
import torch
from torch_geometric.nn import GATConv, GATv2Conv, TransformerConv
from transformers import AutoConfig, AutoModelForCausalLM

import softreduce as sr
import softreduce.nn
from softreduce.compat import pyg, torch_scatter, transformers

from .usage import results_of


class Everything(torch.nn.Module):
    """Calls every operator that a stored graph can name."""

    def forward(self, x, index, ptr):
        nodes, groups = x.sin().unflatten(1, (2, 2)), sr.Groups.from_ptr(ptr)
        reductions = ("sum", "mean", "prod", "min", "max", "argmax", "var", "std", "logsumexp")
        options = {"label_smoothing": 0.1, "temperature": 1.5, "softcap": 2.0, "z_loss": 0.1}
        linear_loss, linear_gradients = sr.linear_cross_entropy(x, x.cos(), index, return_grad=True)
        return (
            sr.softmax(x, temperature=2.0, where=x > -1),
            sr.log_softmax(x, 0),
            sr.logsumexp(x),
            sr.group_softmax(x, index, size=3),
            sr.group_log_softmax(x, groups),
            *[sr.group_reduce(x, index, how, size=4, fill=7, ddof=1) for how in reductions],
            sr.group_gather(x, index),
            sr.cross_entropy(x, index, x[0].detach().abs(), **options),
            *sr.cross_entropy(x, index, reduction="none", return_grad=True),
            sr.group_cross_entropy(x[:, 0], index > 0, groups),
            sr.linear_cross_entropy(x, x.cos(), index, linear_bias=x[:, 0]),
            sr.linear_cross_entropy(x, x.cos(), index, reduction="none"),
            linear_loss,
            *linear_gradients[:2],
            sr.graph_attention(x[:, :2], nodes, index, groups),
            sr.dot_product_scores(nodes, 2 * nodes, index, index.flip(0)),
            sr.gatv2_scores(nodes, -2 * nodes, nodes[0], index, index.flip(0), edge=3 * nodes),
            *torch_scatter.scatter_max(x, index[:, None].repeat(1, 4), 0, dim_size=3),
            torch_scatter.segment_mean_csr(x, ptr),
        )


def pooled(x: torch.Tensor, index: torch.Tensor, ptr: torch.Tensor):
    weights = torch_scatter.scatter_softmax(x, index, 0)
    return torch_scatter.scatter_max(x, index, 0)[0], torch_scatter.segment_csr(x * weights, ptr, reduce="mean")


def summed(x, index):
    return torch_scatter.scatter_sum(x, index, 0, dim_size=3)


def fused_layer(layer):
    pyg.fuse(layer)
    return layer


def language_model():
    sizes = {"vocab_size": 11, "hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 4}
    config = AutoConfig.for_model("gemma2", final_logit_softcapping=2.0, initializer_range=0.5, **sizes, **heads)
    return transformers.fuse(AutoModelForCausalLM.from_config(config))


def save_script(script, file):
    """Leaves out the optional debugging records, which hold this machine's paths."""
    with zipfile.ZipFile(io.BytesIO(script.save_to_buffer())) as whole, zipfile.ZipFile(file, "w") as kept:
        for name in whole.namelist():
            if not name.endswith(".debug_pkl"):
                kept.writestr(name, whole.read(name))


def main(folder):
    folder.mkdir(exist_ok=True)
    torch.manual_seed(0)
    x, index, ptr = torch.randn(8, 4), torch.tensor([2, 0, 1, 0, 2, 1, 2, 0]), torch.tensor([0, 3, 5, 8])
    edges, tokens = torch.randint(8, (2, 20)), torch.randint(11, (2, 5))
    stored = {
        "groups_index.pickle": (sr.Groups(index.numpy(), 4), [x]),
        "groups_tensor.pickle": (sr.Groups(index), [x]),
        "groups_ptr.pickle": (sr.Groups.from_ptr(ptr), [x]),
        "groups_sizes.pickle": (sr.Groups.from_sizes([3, 0, 5]), [x]),
        "groups_keys.pickle": (sr.Groups.from_keys(np.array(["bus", "air", "car"])[index]), [x]),
        "groups_tensor_keys.pickle": (sr.Groups.from_keys(index * 10**12), [x]),
        "softmax.pickle": (sr.nn.Softmax(0, temperature=2.0), [x]),
        "softmax_of_all.pickle": (sr.nn.Softmax(None), [x]),
        "log_softmax.pickle": (sr.nn.LogSoftmax(dim=(0, 1)), [x]),
        "loss.pickle": (sr.nn.CrossEntropyLoss([0.5, 2.0, 3.0, 1.0], label_smoothing=0.1, softcap=3.0), [x, index]),
        "loss_integer_weights.pickle": (sr.nn.CrossEntropyLoss([1, 2, 3, 1]), [x, index]),
        "linear_loss.pickle": (sr.nn.LinearCrossEntropyLoss(4, 3, bias=True, z_loss=0.1), [x, index]),
        "linear_loss_no_head.pickle": (sr.nn.LinearCrossEntropyLoss(reduction="none"), [x, x.cos(), index]),
        "gat.pickle": (fused_layer(GATConv(4, 2, heads=2)), [x, edges]),
        "gatv2.pickle": (fused_layer(GATv2Conv(4, 2, heads=2)), [x, edges]),
        "transformer.pickle": (fused_layer(TransformerConv(4, 2, heads=2)), [x, edges]),
        "language_model.pickle": (language_model(), [tokens]),
        "scripted.pt": (torch.jit.script(pooled), [x, index, ptr]),
        "traced.pt": (torch.jit.trace(summed, (x, index)), [x, index]),
        "exported.pt2": (torch.export.export(Everything(), (x, index, ptr)), [x, index, ptr]),
    }
    records = {}
    for name, (thing, inputs) in stored.items():
        if name.endswith(".pickle"):
            (folder / name).write_bytes(pickle.dumps(thing))
        elif name.endswith(".pt"):
            save_script(thing, folder / name)
        else:
            for node in thing.graph.nodes:
                node.meta.pop("stack_trace", None)  # It holds this machine's paths.
            torch.export.save(thing, folder / name)
        state = thing.state_dict() if isinstance(thing, torch.nn.Module) else None
        records[name] = {"inputs": inputs, "results": results_of(thing, inputs), "state_dict": state}
    torch.save(records, folder / "results.pt")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
