import random
import re

import pytest

import stopwhen as sw
from stopwhen.engines.template import ChatTemplate

HI = [{"role": "user", "content": "Hi"}]


def test_a_template_cannot_leave_the_sandbox():
    with pytest.raises(sw.RequestError, match="unsafe"):
        ChatTemplate("{{ ''.__class__.__mro__[1].__subclasses__() }}").render(HI)


def test_a_message_is_never_a_template():
    message = {"role": "user", "content": "{{ 1 + 1 }}"}
    assert ChatTemplate("{{ messages[0].content }}").render([message]).text == "{{ 1 + 1 }}"


def test_a_templates_own_refusal_reaches_the_client():
    with pytest.raises(sw.RequestError, match=r"messages: .*roles must alternate"):
        ChatTemplate("{{ raise_exception('roles must alternate') }}").render(HI)


def test_json_keeps_its_order_and_its_characters_as_in_transformers():
    template = ChatTemplate("{% generation %}{{ value | tojson }}{% endgeneration %}")
    rendered = template.render(HI, variables={"value": {"b": "<é>", "a": 1}})
    assert rendered.text == '{"b": "<é>", "a": 1}'


def test_a_broken_template_is_the_models_fault():
    with pytest.raises(sw.ModelError, match="not valid Jinja"):
        ChatTemplate("{% for %}")


@pytest.mark.parametrize("seed", range(20))
def test_control_tokens_are_quoted_wherever_the_longest_first_would_find_them(seed, monkeypatch):
    monkeypatch.setattr("stopwhen.engines.template._WINDOW", 7)
    chance = random.Random(seed)
    controls = {"".join(chance.choices("<|a>", k=chance.randint(2, 5))) for _ in range(12)}
    text = "".join(chance.choices("<|a> ", k=300))
    plain = re.compile("|".join(map(re.escape, sorted(controls, key=len, reverse=True))))
    rendered = ChatTemplate("{{ messages[0].content }}", {}, controls).render([{"content": text}])
    assert rendered.text == text
    assert rendered.quoted == {found.start() for found in plain.finditer(text)}


def test_the_control_tokens_that_a_chat_spells_are_limited():
    with pytest.raises(ValueError, match="MAX_QUOTED_CONTROLS"):
        ChatTemplate("", {}, ["<s>"]).render([{"content": "<s>" * 50_001}] * 2)
