"""A body of `/v1/responses`, through to the prompt and the reply."""

from tests.fuzz.bodies import CITY, OWN, PICTURE, check_body

FUNCTION = {"type": "function", "name": "f", "description": "A", "parameters": CITY, "strict": True}
CUSTOM = {"type": "custom", "name": "g", "format": {"syntax": "lark", "definition": "start: /a/"}}
THINKING = {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Hm"}]}

SEEDS = [
    {"input": "Hi", "model": "m", "instructions": "Be brief.", "stream": True, **OWN},
    {
        "input": [
            {"role": "developer", "content": "Be brief."},
            {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Hi"}]},
            THINKING | {"encrypted_content": "stopwhen:SG0=", "content": [{"text": "Hm"}]},
            {"type": "function_call", "call_id": "1", "name": "f", "arguments": '{"city": "Oslo"}'},
            {"type": "function_call_output", "call_id": "1", "output": "Cold"},
            {
                "type": "custom_tool_call",
                "call_id": "2",
                "name": "g",
                "input": "a",
                "namespace": "n",
            },
            {
                "type": "custom_tool_call_output",
                "call_id": "2",
                "output": [{"type": "text", "text": "b"}],
            },
        ],
        "tools": [FUNCTION, {"type": "namespace", "name": "n", "tools": [CUSTOM]}],
        "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [{"name": "f"}]},
        "parallel_tool_calls": False,
        "reasoning": {"effort": "low", "summary": "auto"},
        "include": ["reasoning.encrypted_content", "message.output_text.logprobs"],
        "top_logprobs": 1,
        "store": False,
    },
    {
        "input": [
            {"role": "user", "content": "Hi"},
            {
                "role": "assistant",
                "status": "completed",
                "content": [{"type": "refusal", "refusal": "No"}],
            },
        ],
        "text": {
            "format": {"type": "json_schema", "name": "a", "schema": CITY},
            "verbosity": "low",
        },
        "max_output_tokens": 9,
        "metadata": {"a": "b"},
        "temperature": 0.5,
    },
    {
        "input": [
            {
                "role": "user",
                "content": [
                    {"type": "input_image", "image_url": PICTURE, "detail": "low"},
                    {"type": "input_file", "file_data": PICTURE, "filename": "a"},
                    {"type": "input_audio", "input_audio": {"data": "AAAA"}},
                ],
            },
            {"type": "item_reference", "id": "rs_" + "0" * 24},
        ],
        "tools": [FUNCTION, {"type": "web_search", "external_web_access": False}],
        "tool_choice": {"type": "function", "name": "f"},
    },
    {"input": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "So"}]},
    {"input": "Hi", "n": 3, "vote": True, "text": {"format": {"type": "json_object"}}},
]


def check(case):
    return check_body("/v1/responses", case)
