"""Distils distilgpt2 into a small student for some steps, with softreduce and with plain PyTorch.

Each runs in a process of its own, from the same start. The text is sampled from the teacher. Needs transformers.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional
from transformers import AutoModelForCausalLM, GPT2Config, GPT2Model

import softreduce

TEMPERATURE = 2.0

Head = tuple[Tensor, Tensor]  # The hidden states, and the weight that turns them into logits.


def with_softreduce(teacher: Head, student: Head, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the loss, and the student's entropy and best guess for each token."""
    loss = softreduce.linear_kl_divergence(*teacher, *student, temperature=TEMPERATURE)
    with torch.no_grad():
        _, entropy, guess = softreduce.linear_log_probs(*student, target)
    return loss, entropy, guess


def with_torch(teacher: Head, student: Head, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    wanted, logits = functional.linear(*teacher).flatten(0, 1), functional.linear(*student)
    found = (logits.flatten(0, 1) / TEMPERATURE).log_softmax(-1)
    loss = functional.kl_div(found, (wanted / TEMPERATURE).log_softmax(-1), reduction="batchmean", log_target=True)
    with torch.no_grad():
        return loss, torch.special.entr(logits.softmax(-1)).sum(-1), logits.argmax(-1)


def teach(name: str, rows: int, length: int, lesson: Path) -> None:
    """Saves some text, the teacher's hidden states for it, and its head."""
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(name).requires_grad_(False)
    start = torch.full((rows, 1), model.config.bos_token_id)
    lengths = {"min_new_tokens": length, "max_new_tokens": length}
    text = model.generate(start, attention_mask=torch.ones_like(start), do_sample=True, pad_token_id=0, **lengths)
    torch.save((text, model.transformer(text[:, :-1]).last_hidden_state, model.lm_head.weight), lesson)


def train(way: str, lesson: Path, steps: int) -> list[str]:
    text, hidden, head = torch.load(lesson)
    torch.manual_seed(0)
    student = GPT2Model(GPT2Config(vocab_size=len(head), n_embd=64, n_layer=2, n_head=2))
    optimizer, lines, start = torch.optim.AdamW(student.parameters(), lr=1e-2), [], time.perf_counter()
    measure = with_softreduce if way == "softreduce" else with_torch
    for step in range(1, steps + 1):
        states = student(text[:, :-1]).last_hidden_state
        loss, entropy, guess = measure((hidden, head), (states, student.wte.weight), text[:, 1:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        accuracy = (guess == text[:, 1:]).float().mean()
        lines.append(f"{way:>10} step {step:2}: loss {loss:.4f}, entropy {entropy.mean():.3f}, accuracy {accuracy:.3f}")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return [*lines, f"{way:>10} took {time.perf_counter() - start:.1f} s, with a peak memory of {peak:.0f} MiB"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--teacher", default="distilbert/distilgpt2", help="a GPT-2 model on the hub, or a folder")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--rows", type=int, default=16, help="texts in the batch")
    parser.add_argument("--length", type=int, default=64, help="tokens in each")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool,
    ):
        lesson = Path(folder, "lesson.pt")
        pool.apply(teach, (options.teacher, options.rows, options.length, lesson))
        reports = [pool.apply(train, (way, lesson, options.steps)) for way in ("softreduce", "torch")]
    for pair in zip(*reports, strict=True):
        print(*pair, sep="\n")


if __name__ == "__main__":
    main()
