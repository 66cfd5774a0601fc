"""A body of `/v1/messages`, through to the prompt and the reply."""

from tests.fuzz.bodies import CITY, OWN, PICTURE, check_body

TEXT = {"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}
QUESTION = {"role": "user", "content": "Hi"}
TOOL = {"name": "f", "description": "A", "input_schema": CITY, "input_examples": [{"city": "Oslo"}]}
ENCODED = {"type": "base64", "media_type": "image/png", "data": "AAAA"}
DOCUMENTS = [
    {"type": "document", "title": "A", "source": {"type": "text", "data": "B"}},
    {"type": "document", "context": "A", "source": {"type": "content", "content": [TEXT]}},
    {"type": "search_result", "title": "A", "source": "B", "content": [TEXT]},
    {"type": "tool_reference", "tool_name": "f"},
]

SEEDS = [
    {"messages": [QUESTION], "model": "m", "system": "Be brief.", "stream": True, **OWN},
    {
        "system": [TEXT],
        "messages": [
            {"role": "user", "content": DOCUMENTS},
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "", "signature": "stopwhen:SG0="},
                    {"type": "redacted_thinking", "data": "A"},
                    {"type": "tool_use", "id": "1", "name": "f", "input": {"city": "Oslo"}},
                ],
            },
            {
                "role": "user",
                "content": [
                    {"type": "tool_result", "tool_use_id": "1", "content": [TEXT], "is_error": True}
                ],
            },
            {"role": "system", "content": "Go on."},
        ],
        "tools": [TOOL, {"type": "custom", "name": "g", "input_schema": {}, "strict": True}],
        "tool_choice": {"type": "auto", "disable_parallel_tool_use": True},
        "thinking": {"type": "enabled", "budget_tokens": 1, "display": "omitted"},
        "max_tokens": 9,
    },
    {
        "messages": [QUESTION, {"role": "assistant", "content": "{"}],
        "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": CITY}},
        "thinking": {"type": "disabled"},
        "stop_sequences": ["7"],
        "metadata": {"user_id": "a"},
        "top_k": 5,
    },
    {
        "messages": [
            {
                "role": "user",
                "content": [
                    {"type": "image", "source": ENCODED},
                    {"type": "image", "source": {"type": "url", "url": PICTURE}},
                    {"type": "document", "source": ENCODED},
                ],
            }
        ],
        "tools": [TOOL],
        "tool_choice": {"type": "tool", "name": "f"},
    },
    {"messages": [QUESTION], "tools": [TOOL], "tool_choice": {"type": "any"}, "logprobs": True},
    {"messages": [QUESTION], "n": 3, "vote": {"lead": 2, "key": "answer"}},
]


def check(case):
    return check_body("/v1/messages", case)
