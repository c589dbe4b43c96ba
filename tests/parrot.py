"""A model whose answer is known: at --temp 0 it says one word for ever."""

from pathlib import Path

from gguf import TokenType

from model_writer import Model, write_model

GREEDY = ("--temp", 0, "--repeat-penalty", 1)
BOS, END_OF_TURN = 1, 2


def write_parrot(path: Path, word: str = "polly ", context: int = 1 << 17, *, template: bool = True) -> Path:
    """Its weights are zeros, so all logits tie and the first token wins. Any other text takes a token a byte."""
    pieces = [(word.replace(" ", "▁"), TokenType.NORMAL)]
    pieces += [(text, TokenType.CONTROL) for text in ("<s>", "</s>", "<|system|>", "<|user|>", "<|assistant|>")]
    pieces += [(f"<0x{byte:02X}>", TokenType.BYTE) for byte in range(256)]
    pieces += [("▁", TokenType.NORMAL), ("<unk>", TokenType.UNKNOWN)]
    settings: dict[str, object] = {
        "tokenizer.ggml.tokens": [text for text, _ in pieces],
        "tokenizer.ggml.token_type": [int(kind) for _, kind in pieces],
        "tokenizer.ggml.unknown_token_id": len(pieces) - 1,
        "tokenizer.ggml.add_space_prefix": False,
    }
    if not template:
        settings["tokenizer.chat_template"] = None
    model = Model(layers=1, kv_heads=1, vocabulary=len(pieces), context=context, settings=settings)
    return write_model(path, model, sparse=True)


def tokens_in(text: str) -> int:
    return len(text.encode())


def prompt_tokens(*messages: str) -> int:
    """BOS, each message between its role and an end of turn, and the assistant's role."""
    return 1 + sum(tokens_in(message) + 2 for message in messages) + 1
