"""with_langchain.py MODEL: LangChain's classes for llama-cpp-python, on snug, past the batch size and the context."""

import sys

from langchain_community.chat_models import ChatLlamaCpp
from langchain_community.embeddings import LlamaCppEmbeddings
from langchain_community.llms import LlamaCpp
from pydantic import BaseModel

import snug

snug.stand_in_for_llama_cpp()
common = {"model_path": sys.argv[1], "n_ctx": 256, "verbose": False}

llm = LlamaCpp(**common, n_batch=8, max_tokens=24, temperature=0)
prompt = "Here are some facts about Europe. " * 20 + "The capital of France is"
answer = llm.invoke(prompt)
print(f"a prompt of {llm.get_num_tokens(prompt)} tokens, with n_batch {llm.n_batch}: {answer!r}")
assert "Paris" in answer and "".join(llm.stream(prompt)) == answer

talk = ""
for turn in range(1, 100):
    talk += f"Human: Tell me a fact about the number {turn}.\nAI:"
    try:
        talk += llm.invoke(talk) + "\n"
    except snug.TooLong as error:
        print(f"turn {turn} of a growing prompt: {error}")
        assert error.tokens == llm.get_num_tokens(talk) and error.context == 256
        break
else:
    sys.exit("the conversation never outgrew the context")
assert llm.invoke(prompt) == answer

chat = ChatLlamaCpp(**common, max_tokens=32, temperature=0, model_kwargs={"truncate": True})
messages = [("system", "Answer in one sentence.")]
for country in ["Italy", "Spain", "Japan", "Egypt", "Peru", "Kenya", "Norway", "India", "Cuba", "China"] * 2 + [
    "France"
]:
    messages.append(("human", f"What is the capital of {country}?"))
    messages.append(("ai", chat.invoke(messages).content))
total = sum(llm.get_num_tokens(text) for _, text in messages)
print(f"a chat of {len(messages)} messages and {total} tokens, with truncate: {messages[-1][1]!r}")
assert total > 256 and "Paris" in messages[-1][1]


class Verdict(BaseModel):
    """Whether it is true."""

    true: bool


assert isinstance(chat.with_structured_output(Verdict).invoke("Is Paris in France?"), Verdict)

embeddings = LlamaCppEmbeddings(**common)
vectors = embeddings.embed_documents(["a cat", "a dog"])
assert vectors[1] == embeddings.embed_query("a dog") != vectors[0] and len(vectors[0]) == llm.client.n_embd()
