import re

from tests.conftest import MODEL
from tests.test_manual import examples


def test_the_recipes_do_what_the_page_says():
    source = "\n".join(examples("docs/actions.md"))
    names = {}
    exec(source.replace("sw.LLM()", f"sw.LLM({MODEL!r}, context=1024, parallel=1)"), names)
    with names["llm"]:
        assert not re.search(r"(?i)\bparis\b", names["banned"].text)
        order = names["order"]
        assert order.finish_reason == "length" or names["Order"].model_validate_json(order.text)
        assert names["has_no_repeats"](names["animals"].text)
        assert names["product"].text.startswith(" <calc>41 * 73</calc> = 2993")
