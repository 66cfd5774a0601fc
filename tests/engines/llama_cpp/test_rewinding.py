"""Going back in each kind of cache, on tiny models, against the same model with no cache."""

import random
from unittest.mock import Mock

import pytest

import stopwhen as sw
from stopwhen.engines.local.checkpoints import INTERVAL, PROMPT_TAIL
from stopwhen.engines.local.limits import MAX_CHECKPOINTS
from tests.engines.contract import engine_of
from tests.models.tiny_gguf import ARCHITECTURES, write_model

RECURRENT = ("qwen35", "lfm2", "mamba")
SCORED = {"logprobs": 5, "temperature": 0, "ignore_eos": True, "return_token_ids": True}

#: Like Qwen3.5's, it opens the thinking, and leaves that out of the turns that are over.
TEMPLATE = (
    "{% for message in messages %}[{{ message.role }}]{{ message.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}[assistant]<think>{% endif %}"
)


@pytest.fixture(scope="module", params=ARCHITECTURES)
def model(request, tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("tiny") / f"{request.param}.gguf", request.param)


@pytest.fixture(scope="module")
def reference(model):
    with sw.LLM(model, parallel=1, chat_template=TEMPLATE) as llm:
        yield llm


@pytest.fixture
def llm(model):
    with sw.LLM(model, parallel=3, chat_template=TEMPLATE) as llm:
        yield llm


@pytest.fixture
def check(llm, reference):
    """A function that checks the model's logits after a prompt, and counts the tokens it read."""

    def tokens_read(prompt, route="complete"):
        params = SCORED | {"max_tokens": 1}
        reply = getattr(llm, route)(prompt, **params)
        assert_same(reply, getattr(reference, route)(prompt, cache_prompt=False, **params))
        return reply.usage.prompt_tokens - reply.usage.cached_tokens

    return tokens_read


def assert_same(reply, expected):
    (wanted,) = expected.choices[0].logprobs
    for choice in reply.choices:
        scores = [each.logprob for each in choice.logprobs[0].top]
        assert scores == pytest.approx([each.logprob for each in wanted.top], abs=0.02)
        assert choice.token_ids[0] in [
            each.id for each in wanted.top if each.logprob > wanted.logprob - 0.04
        ]


def tokens(count, seed=0):
    return random.Random(seed).choices(range(256), k=count)


def with_reply(llm, prompt, length):
    reply = llm.complete(prompt, max_tokens=length, seed=1, ignore_eos=True, return_token_ids=True)
    return prompt + reply.choices[0].token_ids


def slots_of(llm):
    return engine_of(llm).scheduler._slots._slots


def test_the_comparison_would_notice_one_wrong_token(reference):
    prompt, params = tokens(100), SCORED | {"max_tokens": 1, "cache_prompt": False}
    changed = [*prompt[:-PROMPT_TAIL], 0, *prompt[1 - PROMPT_TAIL :]]
    with pytest.raises(AssertionError):
        assert_same(reference.complete(changed, **params), reference.complete(prompt, **params))


@pytest.mark.parametrize("length", [20, 515, 1100])
def test_the_same_prompt_again_is_hardly_read_however_long_the_reply_was(llm, check, length):
    with_reply(llm, tokens(length), 1300 if length == 20 else 30)
    assert check(tokens(length)) <= PROMPT_TAIL
    assert check(tokens(length)) <= PROMPT_TAIL


def test_the_next_turn_of_a_chat_reads_little_more_than_what_is_new(llm, check):
    chat, turn = [{"role": "system", "content": "Be brief. " * 30}], "[assistant]Yes.|[user]And?|"
    for number in range(6):
        chat += [{"role": "user", "content": "And?"}]
        read = check(chat, "chat")
        assert not number or read <= len(turn + "[assistant]<think>") + PROMPT_TAIL
        llm.chat(chat, max_tokens=100, ignore_eos=True)
        chat += [{"role": "assistant", "content": "Yes."}]


@pytest.mark.parametrize("back", [2, 70, 300])
def test_a_reply_that_goes_back_reads_again_no_more_than_it_went_back(llm, check, back):
    kept = with_reply(llm, tokens(200), 500)[:-back]
    assert check([*kept, 7]) <= max(back, INTERVAL)
    assert check([*kept, 8]) <= PROMPT_TAIL


def test_prompts_that_share_a_beginning_come_to_skip_it(check):
    read = [check([*tokens(300), row, *tokens(40, row)]) for row in range(4)]
    assert read[2:] == [41, 41]


def test_choices_share_one_reading_of_their_prompt(llm, reference, monkeypatch):
    runner = engine_of(llm).scheduler._runner
    monkeypatch.setattr(runner, "run", Mock(wraps=runner.run))
    params = SCORED | {"max_tokens": 1}
    reply = llm.complete(tokens(900), n=3, **params)
    assert_same(reply, reference.complete(tokens(900), cache_prompt=False, **params))
    read = [entry for call in runner.run.call_args_list for entry in call.args[0]]
    assert sum(len(entry.tokens) for entry in read) <= 900 + 2 * PROMPT_TAIL


def test_logits_are_right_whatever_is_batched_rewound_and_copied(llm, reference):
    chance, texts = random.Random(0), [tokens(400)]
    for _ in range(12):
        cut = [text[: chance.randint(1, len(text))] for text in chance.choices(texts[-6:], k=5)]
        prompts = [text + tokens(chance.choice([0, 1, 30, 200]), chance.random()) for text in cut]
        replies = llm.complete(prompts, max_tokens=chance.choice([1, 3, 80]), **SCORED)
        for prompt, reply in zip(prompts, replies, strict=True):
            texts.append(prompt + reply.choices[0].token_ids)
            assert_same(
                reply, reference.complete(prompt, cache_prompt=False, max_tokens=1, **SCORED)
            )


def test_a_prompt_is_scored_across_its_checkpoints(llm, reference):
    prompt = with_reply(reference, tokens(100), 20)
    scores = llm.complete(prompt, echo=True, max_tokens=0, logprobs=1).choices[0].logprobs
    assert [each.id for each in scores] == prompt
    for at in (-PROMPT_TAIL - 1, -PROMPT_TAIL, -1):
        (expected,) = reference.complete(prompt[:at], max_tokens=1, **SCORED).choices[0].logprobs
        assert scores[at].top[0].logprob == pytest.approx(expected.top[0].logprob, abs=0.02)


def test_a_slot_that_filled_its_context_can_go_back(model, reference):
    with sw.LLM(model, parallel=1, context=256) as llm:
        for keep in (250, 100, 200, 30):
            prompt = with_reply(llm, tokens(20), 1000)[:keep]
            params = SCORED | {"max_tokens": 1}
            expected = reference.complete(prompt, cache_prompt=False, **params)
            assert_same(llm.complete(prompt, **params), expected)


def test_only_a_recurrent_model_takes_checkpoints_and_no_more_than_the_limit(llm, model):
    with_reply(llm, tokens(10), (MAX_CHECKPOINTS + 2) * INTERVAL)
    most = max(len(slot.checkpoints) for slot in slots_of(llm))
    assert most == (MAX_CHECKPOINTS if model.stem in RECURRENT else 0)


@pytest.mark.parametrize("model", RECURRENT, indirect=True)
@pytest.mark.parametrize("room", [0, 4])
def test_checkpoints_keep_within_their_memory(llm, check, monkeypatch, room):
    with_reply(llm, tokens(100), 1)
    size = len(slots_of(llm)[0].checkpoints[0].state)
    monkeypatch.setattr("stopwhen.engines.local.slots.MAX_CHECKPOINT_BYTES", room * size)
    runner = engine_of(llm).scheduler._runner
    monkeypatch.setattr(runner, "save", Mock(wraps=runner.save))
    llm.complete([tokens(100, row) for row in (1, 2, 3)], max_tokens=400, ignore_eos=True)
    assert runner.save.call_count <= 3 * (1 + 500 // INTERVAL)
    assert sum(len(slot.checkpoints) for slot in slots_of(llm)) == room
    assert check(tokens(100, 2)) == (PROMPT_TAIL if room else 100)


@pytest.mark.parametrize("model", RECURRENT, indirect=True)
def test_a_checkpoint_that_cannot_be_restored_means_reading_from_the_start(llm, check):
    with_reply(llm, tokens(100), 10)
    del slots_of(llm)[0].checkpoints[0].state[100:]
    assert check(tokens(100)) == 100
