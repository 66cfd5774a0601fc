"""Fuzz one of our parsers: `python -m tests.fuzz TARGET [SECONDS]`, after `pip install atheris`.

It goes on past a failure, and prints the shortest input that it has seen for each one. The corpus
is kept, so a later run begins where this one ends.
"""

import argparse
import importlib
import json
import logging
import os
import sys
import time
import traceback
import warnings
from pathlib import Path
from random import Random

import atheris

from tests.fuzz.harness import TARGETS, Slow, processor_limit
from tests.fuzz.mutation import Mutator
from tests.upstream import CACHE

#: An input takes milliseconds, even with the code instrumented.
SLOW_SECONDS = 3
MEMORY_MEGABYTES = 2_000


class Campaign:
    """One run. A target with `WORDS` takes texts, and any other takes JSON values."""

    def __init__(self, target, seconds):
        self.target = target
        self.takes_text = hasattr(target, "WORDS")
        self.deadline = time.process_time() + seconds
        self.executions = self.taken = 0
        self.findings = {}

    def start(self, folder):
        (folder / "corpus").mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(self.target.SEEDS):
            text = seed if self.takes_text else json.dumps(seed)
            (folder / "corpus" / f"seed-{number}").write_bytes(text.encode())
        words = (word.encode().hex(" ").split() for word in getattr(self.target, "WORDS", ()))
        quoted = ('"' + "".join(rf"\x{byte}" for byte in word) + '"\n' for word in words)
        (folder / "words").write_text("".join(quoted))
        flags = [f"-artifact_prefix={folder}/", f"-rss_limit_mb={MEMORY_MEGABYTES}", "-verbosity=0"]
        flags += [f"-dict={folder}/words"] if self.takes_text else ["-max_len=16384"]
        mutator = {} if self.takes_text else {"custom_mutator": self.json_mutator()}
        atheris.Setup([sys.argv[0], *flags, str(folder / "corpus")], self.execute, **mutator)
        atheris.Fuzz()

    def json_mutator(self):
        # atheris replaces its `Mutate` when the run begins.
        mutator = Mutator(self.target.SEEDS, lambda *given: atheris.Mutate(*given))

        def mutate(data, most, seed):
            mutant = json.dumps(mutator.mutate(json.loads(data or b"{}"), Random(seed))).encode()
            return mutant if len(mutant) <= most else data

        return mutate

    def execute(self, data):
        case = data.decode(errors="ignore") if self.takes_text else json.loads(data or b"{}")
        self.executions += 1
        try:
            with processor_limit(SLOW_SECONDS):
                self.taken += self.target.check(case)
        except BaseException as error:  # A panic in Rust is no `Exception`.
            self.note(case, error)
        if time.process_time() > self.deadline:
            self.end()

    def note(self, case, error):
        if isinstance(error, KeyboardInterrupt):
            self.end()
        frames = traceback.extract_tb(error.__traceback__)
        ours = [each for each in frames if {"stopwhen", "targets"} & {*Path(each.filename).parts}]
        place = ours[-1].filename, None if isinstance(error, Slow) else ours[-1].lineno
        trace = "".join(traceback.format_list(ours[-4:]))
        report = f"{case!a}\n{trace}{type(error).__name__}: {ascii(str(error))[:600]}"
        known = self.findings.setdefault((type(error), place), report)
        self.findings[type(error), place] = min(known, report, key=len)

    def end(self):
        print(*self.findings.values(), sep="\n\n")
        counts = f"{self.executions} executions, {self.taken} not refused"
        print(f"\n{counts}, {len(self.findings)} findings", flush=True)
        os._exit(bool(self.findings))  # libFuzzer has no other way out.


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("seconds", type=float, nargs="?", default=180, help="of processor time")
    given = parser.parse_args()
    logging.disable()
    warnings.simplefilter("ignore")
    with atheris.instrument_imports(include=["stopwhen"]):
        target = importlib.import_module(f"tests.fuzz.targets.{given.target}")
    Campaign(target, given.seconds).start(CACHE / "fuzz" / given.target)


main()
