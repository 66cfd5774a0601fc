"""Loops caught and healthy replies stopped, by domain and beside other projects' methods.

    python -m benchmarks.loops replies.jsonl domains.jsonl [--part fit] [--plot docs/loops.svg]

Each row has `text`, perhaps `reasoning` and `domain`, and a `label`: exact, counting or drifting
for a loop, healthy for a repetitive reply that must not be cut, and ordinary for any other.

Change the detector with only `--part fit` in view. The rest is for measuring it afterwards.
"""

from __future__ import annotations

import argparse
import codecs
import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import get_args

from llama_cpp import Llama

from benchmarks.loops.peers import PEERS
from benchmarks.loops.replies import Part, Reply, Result, load, score, stop
from stopwhen.models import find_gguf
from stopwhen.rules.loop import loop
from stopwhen.rules.loop.rule import Sensitivity

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
LEVELS = get_args(Sensitivity)
COLUMNS = "Loops caught | Healthy stopped | Ordinary stopped | Saved |"

Method = Callable[[Part], "int | None"]


def methods() -> dict[str, Method]:
    """`loop` at each sensitivity, and the peers, which read tokens."""
    vocabulary = Llama(str(find_gguf(TOKENIZER)), vocab_only=True, verbose=False)
    pieces = [vocabulary.detokenize([token]) for token in range(vocabulary.n_vocab())]

    @functools.lru_cache(maxsize=4)
    def tokens(text: str) -> list[str]:
        """The text of each token. One that ends inside a character has none."""
        decode = codecs.getincrementaldecoder("utf-8")(errors="replace").decode
        ids = vocabulary.tokenize(text.encode(errors="replace"), add_bos=False)
        return [decode(pieces[token]) for token in ids]

    ours = {level: lambda part, at=level: stop(loop(sensitivity=at), *part) for level in LEVELS}
    peers = {name: lambda part, peer=peer: peer(tokens(part.text)) for name, peer in PEERS.items()}
    return ours | peers


def first_stop(method: Method, reply: Reply) -> int | None:
    read = 0
    for part in reply.parts:
        if (end := method(part)) is not None:
            return read + end
        read += len(part.text)
    return None


def misses(domain: str, ours: Result, vllm: float) -> list[str]:
    targets = {
        "loops caught": ours.caught.share >= (0.85 if domain == "all" else 0.8),
        "more than vLLM": ours.caught.share > vllm,
        "healthy": ours.healthy.share <= (0.08 if domain == "reasoning" else 0.025),
        "ordinary": ours.ordinary.share <= 0.002,
    }
    return [f"{domain}: {name}" for name, met in targets.items() if not met]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--part", choices=["held-out", "fit"], default="held-out")
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    replies = [reply for path in arguments.files for reply in load(path)]
    replies = [reply for reply in replies if reply.held_out == (arguments.part == "held-out")]
    each = methods()
    stops = [{name: first_stop(each[name], reply) for name in each} for reply in replies]

    def result(method: str, domain: str = "all") -> Result:
        rows = zip(replies, stops, strict=True)
        return score([(row, ends[method]) for row, ends in rows if domain in ("all", row.domain)])

    missed = []
    print(f"| Domain | vLLM's best catches | {COLUMNS}\n{'|---' * 6}|")
    for domain in (*dict.fromkeys(reply.domain for reply in replies), "all"):
        vllm = max(result(name, domain).caught.share for name in PEERS if "vLLM" in name)
        print(result("normal", domain).row(domain, f"{vllm:.1%}"))
        missed += misses(domain, result("normal", domain), vllm)
    print(f"\n| Method | {COLUMNS}\n{'|---' * 5}|")
    for name in each:
        print(result(name).row(f"`{name}`" if name in LEVELS else name))
    print("\nMissed:", "; ".join(missed) or "none")
    if arguments.plot:
        from benchmarks.loops.plot import draw

        ours, peers = ({name: result(name) for name in names} for names in (LEVELS, PEERS))
        draw(ours, peers, arguments.plot)
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
