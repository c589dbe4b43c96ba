"""Sound requests for the routes that take a body, to the models of api_server.py."""

from api_server import user
from scripted import WEATHER, WEATHER_SCHEMA

SAMPLING = {"temperature": 0.5, "top_k": 5, "top_p": 0.9, "min_p": 0.1, "seed": 1, "stop": ["x"], "repeat_last_n": 8}
SAMPLING |= {"repeat_penalty": 1.1, "presence_penalty": 0.1, "frequency_penalty": 0.1}
ASK = {"model": "team/small:v1", "stream": False, "keep_alive": "1h"}  # its context ends any answer soon
CALL = {"id": "c", "type": "function", "function": {"name": "get_weather", "arguments": '{"city": "Oslo"}'}}
TURNS = [
    *user("Hi"),
    {"role": "assistant", "tool_calls": [CALL]},
    {"role": "tool", "content": "a", "tool_call_id": "c"},
]
TOOLS = {"model": "thinker", "messages": TURNS, "tools": [WEATHER]}
SCHEMA = {"type": "object", "properties": {"a": {"type": "integer", "minimum": 1, "maximum": 9}}, "required": ["a"]}
SCHEMA["properties"] |= {"b": {"type": "array", "items": {"enum": ["c"]}, "minItems": 1}, "d": {"pattern": "^a+$"}}
BLOCKS = [
    *user([{"type": "text", "text": "Hi"}]),
    {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "get_weather", "input": {}}]},
    *user([{"type": "tool_result", "tool_use_id": "c", "content": "a", "is_error": True}]),
]
ITEMS = [
    *user([{"type": "input_text", "text": "Hi"}]),
    {"type": "function_call", "call_id": "c", **CALL["function"]},
    {"type": "function_call_output", "call_id": "c", "output": "a"},
]
REQUESTS = [
    ("/api/generate", ASK | {"prompt": "Hi", "system": "a", "context": [5], "raw": False, "truncate": True}),
    ("/api/generate", ASK | {"prompt": "Hi", "options": SAMPLING | {"num_ctx": 64, "num_predict": 4, "num_gpu": 0}}),
    ("/api/generate", ASK | {"prompt": "Hi", "template": "{{ .Prompt }}", "logprobs": True, "top_logprobs": 2}),
    ("/api/chat", ASK | {"messages": user("Hi"), "format": SCHEMA}),
    ("/api/chat", TOOLS | {"think": True}),
    ("/api/embed", {"model": "encoder", "input": ["a"], "dimensions": 4, "truncate": True, "options": {"num_ctx": 8}}),
    ("/api/embeddings", {"model": "noise", "prompt": "a"}),
    ("/api/show", {"model": "noise", "verbose": True}),
    ("/api/plan", {"model": "noise", "options": {"num_ctx": 64, "num_gpu": 1}}),
    (
        "/v1/chat/completions",
        ASK | SAMPLING | {"messages": user("Hi"), "n": 2, "logit_bias": {"5": 1}, "max_tokens": 4},
    ),
    ("/v1/chat/completions", TOOLS | {"tool_choice": "required", "max_tokens": 4, "chat_template_kwargs": {"a": 1}}),
    ("/v1/completions", ASK | {"prompt": [[5, "a"], "b"], "logprobs": 1, "echo": False, "suffix": ""}),
    ("/v1/responses", {"model": "thinker", "input": ITEMS, "reasoning": {"effort": "low"}, "stream": True}),
    ("/v1/embeddings", {"model": "encoder", "input": [[5], "a"], "dimensions": 4, "encoding_format": "base64"}),
    ("/v1/messages", TOOLS | {"messages": BLOCKS, "tools": [{"name": "get_weather", "input_schema": WEATHER_SCHEMA}]}),
    ("/v1/messages/count_tokens", {"model": "thinker", "messages": BLOCKS, "system": "a"}),
    ("/completion", ASK | {"prompt": ["a", "b"], "n_probs": 1, "logit_bias": [[5, 1]], "grammar": 'root ::= "a"'}),
    ("/infill", {"model": "filler", "input_prefix": "a", "input_suffix": "b", "input_extra": [{"text": "c"}]}),
    ("/tokenize", {"model": "noise", "content": "a", "add_special": True, "with_pieces": True}),
    ("/detokenize", {"model": "noise", "tokens": [5]}),
    ("/rerank", {"model": "ranker", "query": "a", "documents": ["b"], "top_n": 1, "truncate": True}),
]
