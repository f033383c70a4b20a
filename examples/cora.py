"""Trains GAT (Velickovic et al., ICLR 2018) and GCN (Kipf and Welling, ICLR 2017) on Cora, stock and fused."""

import argparse
import itertools
import statistics
import time

import torch
from torch.nn import functional
from torch_geometric.data import Data
from torch_geometric.datasets import Planetoid
from torch_geometric.nn import GATConv, GCNConv
from torch_geometric.transforms import NormalizeFeatures
from tqdm import trange

from softreduce.compat.pyg import fuse


def sparse_dropout(words: torch.Tensor, probability: float, training: bool) -> torch.Tensor:
    """Drops some of the few nonzero features: drawing for all the zeros would take most of the time."""
    kept = functional.dropout(words.values(), probability, training)
    return torch.zeros(words.shape).index_put_(tuple(words.indices()), kept)


class GAT(torch.nn.Module):
    epochs = 400

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.hidden = GATConv(features, 8, heads=8, dropout=0.6)
        self.output = GATConv(64, classes, dropout=0.6)

    def forward(self, words: torch.Tensor, edges: torch.Tensor) -> torch.Tensor:
        x = functional.elu(self.hidden(sparse_dropout(words, 0.6, self.training), edges))
        return self.output(functional.dropout(x, 0.6, self.training), edges)

    def optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.005, weight_decay=5e-4)


class GCN(torch.nn.Module):
    epochs = 200

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.hidden, self.output = GCNConv(features, 16), GCNConv(16, classes)

    def forward(self, words: torch.Tensor, edges: torch.Tensor) -> torch.Tensor:
        x = self.hidden(sparse_dropout(words, 0.5, self.training), edges).relu()
        return self.output(functional.dropout(x, 0.5, self.training), edges)

    def optimizer(self) -> torch.optim.Optimizer:
        decayed = {"params": self.hidden.parameters(), "weight_decay": 5e-4}
        return torch.optim.Adam([decayed, {"params": self.output.parameters()}], lr=0.01)


def train(kind: type[GAT | GCN], data: Data, seed: int, fused: bool, epochs: int | None) -> float:
    """Returns the test accuracy at the epoch of the lowest validation loss."""
    torch.manual_seed(seed)
    model, words = kind(data.num_features, int(data.y.max()) + 1), data.x.to_sparse()
    if fused:
        fuse(model)
    optimizer = model.optimizer()
    history = []
    for _ in trange(epochs or kind.epochs, desc=f"{'fused' if fused else 'stock'}, seed {seed}", leave=False):
        optimizer.zero_grad()
        logits = model.train()(words, data.edge_index)
        functional.cross_entropy(logits[data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()
        with torch.no_grad():
            logits = model.eval()(words, data.edge_index)
        loss = functional.cross_entropy(logits[data.val_mask], data.y[data.val_mask])
        history.append((loss.item(), (logits.argmax(1) == data.y)[data.test_mask].float().mean().item()))
    return 100 * min(history)[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", default="data", help="the folder that holds Cora/, or to download it to")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--epochs", type=int, help="by default, as many as in each paper")
    options = parser.parse_args()
    data = Planetoid(options.root, "Cora", transform=NormalizeFeatures())[0]
    for kind, name in itertools.product((GAT, GCN), ("stock", "fused")):
        train(kind, data, 0, name == "fused", 1)  # Compiles.
        start = time.perf_counter()
        scores = [train(kind, data, seed, name == "fused", options.epochs) for seed in range(options.seeds)]
        seconds = (time.perf_counter() - start) / options.seeds
        each = ", ".join(f"{score:.1f}" for score in scores)
        print(f"{kind.__name__}, {name}: {statistics.mean(scores):.1f}% test accuracy ({each}), {seconds:.1f} s a run")


if __name__ == "__main__":
    main()
