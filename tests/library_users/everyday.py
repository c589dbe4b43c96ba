"""everyday.py MODEL: prints what llama-cpp-python's everyday calls give, on whichever `llama_cpp` there is."""

import inspect
import json
import sys

from llama_cpp import Llama, LlamaGrammar

METHODS = ("create_completion", "create_chat_completion", "embed", "create_embedding", "tokenize", "detokenize")
TEXT = "Grüße, <|im_end|> 世界!\n".encode()
PROMPT = "The capital of France is"
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "What is the capital of France?"}]
CITY = {"type": "object", "properties": {"city": {"enum": ["Paris", "Rome"]}}, "required": ["city"]}
NAMED = {
    "tools": [{"type": "function", "function": {"name": "visit", "parameters": CITY}}],
    "tool_choice": {"type": "function", "function": {"name": "visit"}},
}


def signature(name):
    parameters = inspect.signature(getattr(Llama, name)).parameters.values()
    return [(one.name, repr(one.default).replace("[]", "()")) for one in parameters if one.kind < one.KEYWORD_ONLY]


def without_ids(reply):
    if not isinstance(reply, dict):
        return list(map(without_ids, reply))
    return reply | {"id": reply["id"].partition("-")[0], "created": type(reply["created"]).__name__}


def error_of(attempt):
    try:
        attempt()
    except ValueError as error:
        return str(error)


llm = Llama(sys.argv[1], n_ctx=256, n_threads=1, logits_all=True, verbose=False)
tokens = llm.tokenize(TEXT, special=True)
greedy = {"temperature": 0, "max_tokens": 4}
call = llm.create_chat_completion(CHAT, temperature=0, **NAMED)["choices"][0]
function = call["message"]["tool_calls"][0]["function"]
shaped = llm.create_chat_completion(CHAT, temperature=0, response_format={"type": "json_object", "schema": CITY})
results = {
    "signatures": {name: signature(name) for name in METHODS},
    "facts": [llm.n_ctx(), llm.n_embd(), llm.n_vocab(), llm.token_bos(), llm.token_eos()],
    "metadata": [llm.metadata[key] for key in ("general.architecture", "llama.block_count", "tokenizer.chat_template")],
    "tokens": [tokens, llm.tokenize(TEXT), llm.tokenize(b"", add_bos=False)],
    "texts": [llm.detokenize(tokens, special=special).hex() for special in (False, True)],
    "call": without_ids(llm(PROMPT, echo=True, **greedy)),
    "of tokens": without_ids(llm.create_completion(llm.tokenize(PROMPT.encode()), **greedy)),
    "stream": without_ids(llm(PROMPT, stream=True, **greedy)),
    "stop": without_ids(llm(PROMPT, stop=".", **greedy)),
    "grammar": llm(PROMPT, grammar=LlamaGrammar.from_string('root ::= " Rome" | " Paris"'), **greedy)["choices"],
    "chat": without_ids(llm.create_chat_completion(CHAT, **greedy)),
    "chat stream": without_ids(llm.create_chat_completion(CHAT, stream=True, **greedy)),
    "response_format": json.loads(shaped["choices"][0]["message"]["content"]),
    "tool": [call["finish_reason"], function["name"], json.loads(function["arguments"])],
    "too long": error_of(lambda: llm([9] * 300)),
    "logprobs": llm(PROMPT, logprobs=2, **greedy)["choices"][0]["logprobs"],
}
json.dump(results, sys.stdout, default=float)
