"""Speculation changes how many passes a reply takes, and nothing else."""

import json
import random
import zlib

import numpy as np
import pytest

import stopwhen as sw
from stopwhen.engines.local import LocalEngine, Model
from stopwhen.engines.local.batch import break_even
from stopwhen.engines.local.drafter import Drafter
from stopwhen.engines.local.limits import MAX_DRAFT_TOKENS
from stopwhen.engines.local.runner import SCORED_TOKENS
from stopwhen.engines.template import CHATML, ChatTemplate
from stopwhen.generation.shape import constraints_of
from stopwhen.grammar.compiler import Compiler
from stopwhen.grammar.vocabulary import Tokens
from tests.engines.local.test_scheduler import END, Bytes, Toy
from tests.models.tiny_gguf import write_model
from tests.serving import eventually

TEXT = (
    "The museum opens at nine and closes at five. Visitors get a free map at the front desk, "
    "where the staff will also look after coats and bags. Children must be with an adult."
)


class Predictor(Toy):
    """A model whose logits at each place are a function of all the tokens up to it."""

    def __init__(self, predict, **sizes):
        super().__init__(**sizes)
        self.predict = predict

    def run(self, batch):
        self.passes.append(batch)
        assert sum(entry.wanted for entry in batch) <= SCORED_TOKENS + self.slots
        results = []
        for entry in batch:
            held = self.held[entry.slot]
            assert entry.position == len(held)
            held += entry.tokens
            assert len(held) <= self.context
            skipped = {entry.position + index + 1 for index in entry.skipped}
            ends = sorted({*range(len(held) - entry.wanted + 1, len(held) + 1)} - skipped)
            results.append(np.array([self.predict(held[:end]) for end in ends], np.float32))
        return results


def copier(tokens):
    """Mostly goes on as it did after the same few tokens. The noise depends on every token."""
    text = bytes(token % 256 for token in tokens)
    row = np.random.default_rng(zlib.crc32(text)).normal(0, 1, END + 1)
    row[127:] -= 20
    for length in (12, 4, 1):
        if (start := text.rfind(text[-length:], 0, -1)) >= 0:
            row[text[start + length]] += 6
            break
    return row


def reciter(reply):
    """Writes this after the prompt's "="."""

    def predict(tokens):
        row, written = np.zeros(END + 1), len(tokens) - tokens.index(ord("=")) - 1
        row[reply.encode()[written] if written < len(reply) else END] = 100
        return row

    return predict


def over(predict, *, speculates=True, **sizes):
    toy = Predictor(predict, **sizes)
    model = Model(Bytes(), toy.context, {}, speculates=speculates)
    template = ChatTemplate(CHATML)
    engine = LocalEngine(name="toy", model_name="toy", model=model, runner=toy, template=template)
    return sw.LLM(engine=engine), toy, engine.scheduler


RECORD = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 40},
        "age": {"type": "integer"},
        "city": {"type": "string", "maxLength": 40},
    },
    "required": ["name", "age", "city"],
    "additionalProperties": False,
}
PARAMS = [
    {"temperature": 0},
    {"temperature": 1, "n": 3},
    {"repeat_penalty": 1.2, "logprobs": 2},
    {"mirostat": 2},
    {"echo": True, "logprobs": 1},
    {"min_tokens": 30, "max_tokens": 99, "stop_token_ids": [ord("k")]},
    {"stop_regex": r"desk|\d\d"},
    {"stop_when": sw.ban("map", "the")},
    {"stop_when": sw.text("five", insert=" (sharp)")},
    {"json_schema": RECORD},
    {"json_schema": RECORD, "logprobs": 1},
    {"grammar": 'root ::= ([A-Za-z ,]+ ". ")+'},
    {"start": "The museum op"},
]


@pytest.mark.parametrize("seed", range(3 * len(PARAMS)))
def test_a_reply_is_the_same_with_and_without(seed):
    rng = random.Random(seed)
    params = {"seed": seed, "max_tokens": rng.randint(1, 150), **PARAMS[seed % len(PARAMS)]}
    prompts = [f"Age: {at}. {TEXT}\n{TEXT[at : at + 20]}" for at in rng.sample(range(60), 3)]
    sizes = {"slots": rng.randint(1, 4), "context": rng.choice([250, 4096])}
    found = []
    for speculates in (False, True):
        with over(copier, speculates=speculates, **sizes)[0] as llm:
            replies = llm.complete(prompts, return_token_ids=True, **params)
        found.append([(reply.choices, reply.usage.completion_tokens) for reply in replies])
    assert found[0] == found[1]


@pytest.mark.parametrize("n", [1, 2])
def test_a_copy_takes_few_passes(n):
    edited = TEXT.replace("coats", "hats")
    llm, toy, _ = over(reciter(edited))
    assert [choice.text for choice in llm.complete(f"{TEXT}=", n=n).choices] == [edited] * n
    assert len(toy.passes) < len(edited) / 3


def test_a_record_takes_about_a_pass_for_each_value_that_it_copies():
    record = {"name": "Anna Novak", "age": 47, "city": "Madrid"}
    llm, toy, _ = over(reciter(json.dumps(record)))
    reply = llm.complete("Anna Novak, 47, lives in Madrid. =", json_schema=RECORD)
    assert json.loads(reply.text) == record
    assert len(toy.passes) <= 7


def passes(prompt):
    """How many it takes to write Omar's record after a prompt."""
    record = json.dumps({"name": "Omar", "age": 47, "city": "Lima"})
    llm, toy, _ = over(reciter(record))
    assert llm.complete(f"{prompt}=", json_schema=RECORD).text == record
    return len(toy.passes)


def test_a_number_that_the_prompt_ties_to_its_key_spares_a_pass():
    misled = passes("Age: 74. Omar is 47. Lima.")
    assert passes("Omar, 47, Lima.") == passes("Age: 47. Omar, Lima.") < misled


def test_a_value_is_guessed_from_a_word_in_its_own_case_first():
    wordy = "The old Omar, 47, lives in Lima."
    assert passes("Omar, 47, Lima.") == passes(wordy) < passes(wordy.lower())


def test_one_draft_goes_through_several_numbers_and_skips_the_logits_of_their_keys():
    record = {"name": "Omar", "age": 4, "legs": 2}
    kinds = {key: {"type": "string" if key == "name" else "integer"} for key in record}
    schema = {**RECORD, "properties": kinds, "required": list(kinds)}
    compiler, prompt, start = Compiler(Bytes()), b"Omar, 4, has 2 legs.", b'{"name": "O'
    grammar, _ = constraints_of({"json_schema": schema})
    constraint = compiler.constrain(grammar, start=start, owed=b"")
    drafter = Drafter(compiler.tokens, list(prompt), constrained=True)
    draft = drafter.draft([*prompt, *start], constraint, 32, break_even(1))
    assert bytes(each.token for each in draft) == b'mar", "age": 4, "legs": 2'
    assert b'"legs"' in bytes(each.token for each in draft if each.odds is None)


@pytest.mark.parametrize(("params", "skips"), [({}, True), ({"logprobs": 1}, False)])
def test_a_draft_asks_for_no_logits_where_the_grammar_leaves_no_choice(params, skips):
    record = json.dumps({"name": "Omar", "age": 47, "city": "Madrid"})
    llm, toy, _ = over(reciter(record))
    assert llm.complete("Omar, 47, Madrid. =", json_schema=RECORD, **params).text == record
    entries = [entry for batch in toy.passes for entry in batch]
    before = bytes(entry.tokens[index] for entry in entries for index in entry.skipped)
    assert (b'"age' in before) is skips


def test_a_reply_goes_on_from_a_token_whose_logits_were_wrongly_skipped(monkeypatch):
    monkeypatch.setattr("stopwhen.engines.local.batch._is_sampled_after", lambda _, at: at != 2)
    llm, toy, _ = over(reciter(TEXT))
    assert llm.complete(f"{TEXT}=").text == TEXT
    assert any(entry.skipped for batch in toy.passes for entry in batch)


@pytest.mark.parametrize("size", [3, 4, 5])
def test_a_copy_that_is_cut_inside_a_character_is_still_spelt_by_the_tokenizer(size):
    text, tokens = (
        "博物馆九点开门，五点关门。游客可以在前台领取免费地图。".encode(),
        Tokens(Bytes()),
    )
    history = list(text + b"|" + text[:30])
    drafter = Drafter(tokens, history[: len(text)], constrained=False)
    draft = drafter.draft(history, None, size, break_even(1))
    assert bytes(guess.token for guess in draft) == text[30 : 30 + size]
    assert "text_ids" not in vars(tokens)  # The fallback, whose index takes megabytes.


def test_guesses_that_keep_failing_are_given_up_until_a_longer_match_comes():
    history, floor = list(f"{TEXT}|{TEXT[:20]}".encode()), break_even(1)
    drafter = Drafter(Tokens(Bytes()), history, constrained=False)
    sizes = []
    for _ in range(10):
        sizes.append(len(draft := drafter.draft(history, None, 32, floor)))
        drafter.learn(draft, [0])
    assert sizes[0] > sizes[-1] == 0
    assert drafter.draft(history + list(TEXT[20:100].encode()), None, 32, floor)


def test_a_large_batch_that_searches_seldom_still_finds_its_copies():
    edited = f"Here it is, with no word changed: {TEXT * 2}"
    llm, toy, _ = over(reciter(edited), slots=8)
    assert [choice.text for choice in llm.complete(f"{TEXT * 2}=", n=8).choices] == [edited] * 8
    assert len(toy.passes) < len(edited) / 2


def test_a_copy_is_found_after_tokens_that_took_the_fast_path():
    edited = f"Here it is, with no word changed: {TEXT}"
    llm, toy, _ = over(reciter(edited))
    assert llm.complete(f"{TEXT}=", temperature=0).text == edited
    assert len(toy.passes) < len(edited) / 2


def test_one_copy_among_many_other_replies_does_not_lengthen_their_passes():
    noise = "".join(random.Random(0).choices("abcdefghijklmnop", k=4000))
    copy, other = reciter(TEXT), reciter(noise)
    llm, toy, _ = over(lambda tokens: (copy if tokens[0] == ord("T") else other)(tokens), slots=8)
    llm.complete([f"{TEXT}=", *(f"{row}=" for row in range(7))], max_tokens=150)
    assert {entry.wanted for batch in toy.passes if len(batch) > 3 for entry in batch} == {1}


def test_a_stop_wastes_the_rest_of_its_pass_and_one_more_and_counts_neither():
    llm, _, scheduler = over(reciter(TEXT * 3))
    reply = llm.complete(f"{TEXT * 3}=", stop="staff")
    eventually(lambda: not scheduler.status().running)
    assert reply.usage.completion_tokens == TEXT.index("staff") + len("staff")
    assert scheduler.sampled - reply.usage.completion_tokens <= 2 * MAX_DRAFT_TOKENS + 1


@pytest.mark.parametrize(("option", "drafts"), [(None, True), (True, True), (False, False)])
def test_it_is_on_unless_turned_off(tmp_path, monkeypatch, option, drafts):
    from stopwhen.engines.llama_cpp.runner import LlamaRunner

    run, rows = LlamaRunner.run, []
    monkeypatch.setattr(
        LlamaRunner, "run", lambda self, batch: rows.append(batch[0].wanted) or run(self, batch)
    )
    with sw.LLM(write_model(tmp_path / "tiny.gguf"), speculation=option) as llm:
        assert llm.complete("x", logit_bias={"97": 100}, max_tokens=99).text == "a" * 99
    assert (max(rows) > 1) is drafts


def test_a_recurrent_model_cannot_be_asked_for_it(tmp_path):
    with pytest.raises(sw.RequestError, match="speculation: a recurrent"):
        sw.LLM(write_model(tmp_path / "tiny.gguf", "mamba"), speculation=True)
