"""A toy model with tokens of several characters, behind the real step loop.

Its logits are a hash of its last tokens, so a reply is the same whatever else has been asked.
"""

import contextlib
import itertools
import zlib
from dataclasses import replace

import numpy as np

import stopwhen as sw
from stopwhen.engines.local import LocalEngine, Model
from stopwhen.engines.protocol import Engine
from stopwhen.engines.template import CHATML, ChatTemplate

CONTROLS = (b"<|im_end|>", b"<|im_start|>")


class Tokenizer:
    """Every byte, two control tokens, and these longer pieces. It takes the longest first."""

    begin_id = None
    suppressed_ids = ()
    control_ids, end_ids = frozenset({256, 257}), frozenset({256})

    def __init__(self, words):
        longer = [word for word in dict.fromkeys(words) if len(word) > 1]
        self.pieces = (*(bytes([byte]) for byte in range(256)), *CONTROLS, *longer)
        self.ids = {piece: token for token, piece in enumerate(self.pieces)}

    def encode(self, text, *, parse_special):
        return self._encode(text.encode(), () if parse_special else CONTROLS)

    def encode_fragment(self, data):
        return self._encode(data, CONTROLS)

    def decode(self, tokens):
        return b"".join(self.pieces[token] for token in tokens)

    def _encode(self, data, barred):
        tokens = []
        while data:
            pieces = (data[:size] for size in range(16, 0, -1))
            piece = next(each for each in pieces if each in self.ids and each not in barred)
            tokens.append(self.ids[piece])
            data = data[len(piece) :]
        return tokens


class Runner:
    """Gives the logits of `predict`, and counts the tokens that it reads."""

    slots, context = 2, 2048

    def __init__(self, predict):
        self.predict = predict
        self.held = [[] for _ in range(self.slots)]
        self.read = 0

    def run(self, batch):
        results = []
        for entry in batch:
            held = self.held[entry.slot]
            assert entry.position == len(held)
            held += entry.tokens
            self.read += len(entry.tokens)
            results.append(np.tile(self.predict(held), (entry.wanted, 1)))
        return results

    def truncate(self, slot, length):
        del self.held[slot][length:]
        return len(self.held[slot])

    def copy(self, source, target):
        self.held[target] = self.held[source].copy()
        return True

    def close(self):
        pass


class AsAServer(Engine):
    """The same model, with its logits out of reach."""

    name = model = "a server"

    def __init__(self, inner, lacking=()):
        self.inner, self.template = inner, inner.template
        self.supports = inner.supports - set(lacking)
        self.spell, self.tokenize = inner.spell, inner.tokenize
        self.requests = []

    def generate(self, request):
        self.requests.append(request)
        return self.inner.generate(replace(request, ruled_out=()))

    async def close(self):
        await self.inner.close()


class Toy:
    def __init__(self, words, predict):
        self.tokenizer = Tokenizer([w if isinstance(w, bytes) else w.encode() for w in words])
        self.runner = Runner(lambda tokens: predict(self.tokenizer, tokens))

    @contextlib.contextmanager
    def llm(self, *, remote=False, lacking=(), template=CHATML):
        model = Model(self.tokenizer, self.runner.context, {"temperature": 0})
        engine = LocalEngine(
            name="toy",
            model_name="toy",
            model=model,
            runner=self.runner,
            template=ChatTemplate(template),
        )
        self.engine = AsAServer(engine, lacking) if remote else engine
        with sw.LLM(engine=self.engine) as llm:
            yield llm

    def spell(self, ids):
        return self.tokenizer.decode(ids).decode(errors="ignore")


def babbler(rng, alphabet="abAB .\né"):
    """A model of random tokens, which may begin or end inside a character."""
    words = ["".join(rng.choices(alphabet, k=rng.randint(1, 4))).encode() for _ in range(24)] + [
        letter.encode() for letter in alphabet
    ]
    words += [b" \xc3", b"a\xc3"]
    rests, seed = [b"\xa9", b"\xa9b", b"\xa8"], rng.getrandbits(32)

    def predict(tokenizer, tokens):
        noise = np.random.default_rng([seed, zlib.crc32(bytes(str(tokens[-6:]), "ascii"))])
        is_split = tokenizer.pieces[tokens[-1]].endswith(b"\xc3")
        possible = [tokenizer.ids[word] for word in (rests if is_split else words)]
        logits = np.full(len(tokenizer.pieces), -1e6, np.float32)
        logits[possible] = noise.normal(0, 2, len(possible))
        if not is_split:
            logits[256] = noise.normal(0.5, 2)
        return logits

    return Toy([*words, *rests], predict)


def reciter(*replies, margin=1.0):
    """A model that would rather give the earlier of some replies, each a list of its tokens.

    It reads its reply after the last "assistant" line, or else after a prompt of "?". Once that
    text begins none of them, it ends.
    """

    def predict(tokenizer, tokens):
        text = tokenizer.decode(tokens).decode(errors="ignore")
        said = text.rpartition("assistant\n")[2] if "assistant\n" in text else text.lstrip("?")
        logits = np.full(len(tokenizer.pieces), -30, np.float32)
        logits[256] = -20
        for rank, reply in reversed(list(enumerate(replies))):
            starts = ["", *itertools.accumulate(reply)]
            if said in starts:
                following = [*reply, CONTROLS[0].decode()][starts.index(said)]
                logits[tokenizer.ids[following.encode()]] = -rank * margin
        return logits

    return Toy([token for reply in replies for token in reply], predict)
