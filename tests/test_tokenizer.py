"""`snug tokenize` against Hugging Face's tokenizers and SentencePiece."""

import functools
import io
import json
import string

import gguf
import pytest
import sentencepiece
from gguf import TokenType
from tokenizers import Tokenizer

from tokenizer_cases import ADDED, AWKWARD, SPECIAL, TEXTS, assert_same, random_text, tokenize


def train(lines, **options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=model,
        model_type="bpe",
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        num_threads=1,
        minloglevel=2,
        **options,
    )
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


def corpus():
    return [random_text(seed, 6) for seed in range(100, 4000)]


def merges_of(tokens):
    """Every way to make each token from two others, as in the tokenizers converted from tiktoken."""
    known = set(tokens)
    return [[t[:at], t[at:]] for t in tokens for at in range(1, len(t)) if t[:at] in known and t[at:] in known]


def added_token(content, number, special, lstrip=False, rstrip=False):
    flags = {"special": special, "lstrip": lstrip, "rstrip": rstrip, "single_word": False, "normalized": False}
    return {"id": number, "content": content, **flags}


def specification(tokens, merges, added_tokens, normalizer=None, pre_tokenizer=None, **model):
    vocab = {token: number for number, token in enumerate(tokens)}
    return {
        "version": "1.0",
        "added_tokens": added_tokens,
        "normalizer": normalizer,
        "pre_tokenizer": pre_tokenizer,
        "model": {"type": "BPE", "vocab": vocab, "merges": merges, **model},
    }


def write_vocabulary(path, spec, architecture="llama", pre=None, scores=None, space_prefix=None):
    entries = {number: (token, TokenType.NORMAL) for token, number in spec["model"]["vocab"].items()}
    for token in spec["added_tokens"]:
        entries[token["id"]] = (token["content"], TokenType.CONTROL if token["special"] else TokenType.USER_DEFINED)
    tokens, types = zip(*(entries[number] for number in range(len(entries))), strict=True)
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_tokenizer_model("llama" if scores else "gpt2")
    writer.add_token_list(tokens)
    if scores:
        writer.add_token_scores(scores + [0.0] * (len(tokens) - len(scores)))
        types = [TokenType.BYTE if t.startswith("<0x") else kind for t, kind in zip(tokens, types, strict=True)]
    else:
        writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in spec["model"]["merges"]])
    writer.add_token_types([int(kind) for kind in types])
    if pre:
        writer.add_tokenizer_pre(pre)
    if space_prefix is not None:
        writer.add_add_space_prefix(space_prefix)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


def hugging_face(spec):
    tokenizer = Tokenizer.from_str(json.dumps(spec)).compile()
    return lambda text: list(tokenizer.encode(text, add_special_tokens=False).ids)


@pytest.mark.parametrize(
    ("repository", "pre"), [("HuggingFaceTB/SmolLM2-135M-Instruct", "smollm"), ("openai-community/gpt2", "gpt-2")]
)
def test_real_tokenizers(snug, hub_files, tmp_path, repository, pre):
    spec = json.loads((hub_files(repository, "tokenizer.json") / "tokenizer.json").read_bytes())
    assert_same(snug, write_vocabulary(tmp_path / "vocab.gguf", spec, pre=pre), hugging_face(spec))


def split(pattern):
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def byte_level(use_regex=False):
    return {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": use_regex}


CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD, UPPER, LOWER = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
BLANKS = r"\s*[\r\n]+|\s+(?!\S)|\s+"
GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"


def by_letters(digits):
    words = [CONTRACTION, LEAD + r"\p{L}+", digits, r" ?[^\s\p{L}\p{N}]+[\r\n]*", BLANKS]
    return [split("|".join(words)), byte_level()]


def by_case(suffix, digits):
    words = [f"{LEAD}{UPPER}*{LOWER}+{suffix}", f"{LEAD}{UPPER}+{LOWER}*{suffix}", digits]
    return [split("|".join([*words, r" ?[^\s\p{L}\p{N}]+[\r\n/]*", BLANKS])), byte_level()]


def splits(*patterns):
    return [*map(split, patterns), byte_level()]


def kimi():
    upper, lower = (letters[:-1] + r"&&[^\p{Han}]]" for letters in (UPPER, LOWER))
    words = [f"{LEAD}{upper}*{lower}+{CONTRACTION}?", f"{LEAD}{upper}+{lower}*{CONTRACTION}?"]
    return splits("|".join([r"\p{Han}+", *words, r"\p{N}{1,3}", r" ?[^\s\p{L}\p{N}]+[\r\n]*", BLANKS]))


# Of DeepSeek's letters, the ranges that the texts here reach.
DEEPSEEK_LETTERS = (
    "A-Za-z\xb5\xc0-\xd6\xd8-\xf6\xf8-\u01ba\u01bc-\u01bf\u01c4-\u0293\u0295-\u02af\u0370-\u0373\u0376\u0377"
    "\u037b-\u037d\u037f\u0386\u0388-\u038a\u038c\u038e-\u03a1\u03a3-\u03f5\u03f7-\u0481\u048a-\u052f\u0531-\u0556"
    "\u10a0-\u10c5\u13a0-\u13f5\u13f8-\u13fd\u1c90-\u1cba\u1cbd-\u1cbf\u1d00-\u1d2b\u1d6b-\u1d77\u1d79-\u1d9a"
    "\u1e00-\u1f15\u1f18-\u1f1d\u1f20-\u1f45\u1f48-\u1f4d\u1f50-\u1f57\u1f59\u1f5b\u1f5d\u1f5f-\u1f7d\u1f80-\u1fb4"
    "\u1fb6-\u1fbc\u1fbe\u1fc2-\u1fc4\u1fc6-\u1fcc\u1fd0-\u1fd3\u1fd6-\u1fdb\u1fe0-\u1fec\u1ff2-\u1ff4\u1ff6-\u1ffc"
    "\u2102\u2107\u210a-\u2113\u2115\u2119-\u211d\u2124\u2126\u2128\u212a-\u212d\u212f-\u2134\u2139\u213c-\u213f"
    "\u2145-\u2149\u214e\u2183\u2184\u2c00-\u2c7b\u2c7e-\u2ce4\u2ceb-\u2cee\u2cf2\u2cf3"
)
DEEPSEEK_MARKS = "\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+"
DEEPSEEK_SCRIPTS = "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"
DEEPSEEK_V3 = [
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+""",
    r"[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*",
    BLANKS,
]
QWEN35 = [CONTRACTION, LEAD + r"[\p{L}\p{M}]+", r"\p{N}", r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*", BLANKS]
NFC = {"normalizer": {"type": "NFC"}}

# The names in tokenizer.ggml.pre, the steps of the pre-tokenizer, and the rest of the configuration.
FAMILIES = [
    (["default"], [*map(split, [r"[\p{P}\$\+<=>\^~\|]+", GPT2, r"\p{N}+", "[0-9][0-9][0-9]"]), byte_level()], {}),
    (["gpt-2", "phi-2"], [byte_level(use_regex=True)], {}),
    (["olmo"], [byte_level(use_regex=True)], NFC),
    (
        ["smollm", "refact", "starcoder"],
        [{"type": "Digits", "individual_digits": True}, byte_level(use_regex=True)],
        {},
    ),
    (["llama-bpe", "llama3", "llama-v3", "smaug-bpe", "falcon3"], by_letters(r"\p{N}{1,3}"), {"ignore_merges": True}),
    (["dbrx", "glm4", "chatglm-bpe"], by_letters(r"\p{N}{1,3}"), {}),
    (["qwen2", "deepseek-r1-qwen"], by_letters(r"\p{N}"), NFC),
    (["qwen35"], splits("|".join(QWEN35)), NFC),
    (["kimi-k2"], kimi(), {}),
    (
        ["deepseek-llm"],
        splits("[\r\n]", rf"\s?[{DEEPSEEK_LETTERS}]+", DEEPSEEK_MARKS, r"\s+$", DEEPSEEK_SCRIPTS, r"\p{N}+"),
        {},
    ),
    (["deepseek-coder"], splits("[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", DEEPSEEK_SCRIPTS, r"\p{N}"), {}),
    (["deepseek-v3"], splits(r"\p{N}{1,3}", "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+", "|".join(DEEPSEEK_V3)), {}),
    (["tekken", "pixtral"], by_case("", r"\p{N}"), {"ignore_merges": True}),
    (["gpt-4o"], by_case(f"{CONTRACTION}?", r"\p{N}{1,3}"), {}),
]
CONFIGURATIONS = {name: (steps, options) for names, steps, options in FAMILIES for name in names}


@functools.cache
def byte_level_vocabulary():
    """Trained on uncut text, so that tokens span the borders of words and a misplaced border shows."""
    alphabet = gguf.vocab.bytes_to_unicode()
    lines = ["".join(alphabet[byte] for byte in line.encode()) for line in corpus()]
    uncut = {"split_by_unicode_script": False, "split_by_number": False, "add_dummy_prefix": False}
    # Six bytes are too few for an added token, which would else have two numbers.
    model = train(lines, vocab_size=3000, max_sentencepiece_length=6, character_coverage=1.0, **uncut)
    trained = [model.id_to_piece(number) for number in range(3, len(model))]
    tokens = [*alphabet.values(), *(token for token in trained if len(token) > 1)]
    # No merge makes these, so that only ignore_merges finds them.
    whole = [f"Ġ{letter}" for letter in string.ascii_lowercase] + ["Ġlazy", "Ġquick"]
    return list(dict.fromkeys(tokens + whole)), [merge for merge in merges_of(tokens) if "".join(merge) not in whole]


def byte_level_specification(pre, strip=False):
    tokens, merges = byte_level_vocabulary()
    steps, options = CONFIGURATIONS[pre]
    added = [added_token(t, n, t in SPECIAL, strip, strip) for n, t in enumerate(SPECIAL + ADDED, len(tokens))]
    return specification(tokens, merges, added, pre_tokenizer={"type": "Sequence", "pretokenizers": steps}, **options)


@pytest.mark.parametrize("pre", CONFIGURATIONS)
def test_byte_level_families(snug, tmp_path, pre):
    spec = byte_level_specification(pre)
    is_alias = all(pre != names[0] for names, _, _ in FAMILIES)
    texts = ["".join(AWKWARD)] if is_alias else TEXTS
    assert_same(snug, write_vocabulary(tmp_path / "vocab.gguf", spec, pre=pre), hugging_face(spec), texts)


@pytest.mark.parametrize(
    ("architecture", "pre"), [("gptoss", "gpt-4o"), ("olmo3", "dbrx"), ("qwen3next", "qwen2"), ("glm4moelite", "glm4")]
)
def test_ollamas_files_leave_the_pattern_to_the_family(snug, tmp_path, architecture, pre):
    spec = byte_level_specification(pre)
    path = write_vocabulary(tmp_path / "vocab.gguf", spec, architecture, "default")
    assert_same(snug, path, hugging_face(spec), ["".join(AWKWARD)])


def test_llama_3_is_known_by_its_tokens_where_the_file_names_no_pattern(snug, tmp_path):
    spec = byte_level_specification("llama-bpe")
    last = spec["added_tokens"][-1]
    spec = spec | {
        "added_tokens": [*spec["added_tokens"], last | {"id": last["id"] + 1, "content": "<|start_header_id|>"}]
    }
    assert_same(snug, write_vocabulary(tmp_path / "vocab.gguf", spec), hugging_face(spec), ["".join(AWKWARD)])


def test_phi4_strips_around_its_tokens(snug, tmp_path):
    spec = byte_level_specification("dbrx", strip=True)
    assert_same(snug, write_vocabulary(tmp_path / "vocab.gguf", spec, "phi3", "dbrx"), hugging_face(spec))


def test_the_texts_tell_the_families_apart():
    results = {tuple(hugging_face(byte_level_specification(names[0]))("".join(AWKWARD))) for names, _, _ in FAMILIES}
    assert len(results) == len(FAMILIES)


@functools.cache
def sentence_piece_model():
    as_llama = {"byte_fallback": True, "split_digits": True, "allow_whitespace_only_pieces": True}
    return train(corpus(), vocab_size=1200, character_coverage=0.98, **as_llama)


def sentence_piece_vocabulary(path, architecture="llama", space_prefix=True):
    model = sentence_piece_model()
    tokens = [model.id_to_piece(number) for number in range(len(model))]
    numbers = {token: number for number, token in enumerate(tokens + SPECIAL + ADDED)}
    stripping = {"</s>", *SPECIAL[1:], *ADDED} if architecture == "phi3" else set()
    added = [added_token(t, numbers[t], t not in ADDED, rstrip=t in stripping) for t in tokens[:3] + SPECIAL + ADDED]
    steps = [{"type": "Prepend", "prepend": "▁"}] if space_prefix else []
    steps.append({"type": "Replace", "pattern": {"String": " "}, "content": "▁"})
    normalizer = {"type": "Sequence", "normalizers": steps}
    merges = merges_of(tokens[3 + 256 :])
    spec = specification(tokens, merges, added, normalizer, byte_fallback=True, unk_token="<unk>", fuse_unk=True)
    scores = [model.get_score(number) for number in range(len(model))]
    return write_vocabulary(path, spec, architecture, scores=scores, space_prefix=space_prefix), spec


@pytest.mark.parametrize(("architecture", "space_prefix"), [("llama", True), ("llama", False), ("phi3", True)])
def test_sentence_piece_families(snug, tmp_path, architecture, space_prefix):
    path, spec = sentence_piece_vocabulary(tmp_path / "vocab.gguf", architecture, space_prefix)
    assert_same(snug, path, hugging_face(spec))


@pytest.mark.parametrize("space", [" ", "▁"])
def test_gemma_takes_runs_of_blanks_whole_and_adds_no_space(snug, tmp_path, space):
    runs = ["\n", "\n\n", "\t\t", "▁▁", "▁▁▁", "▁▁▁▁"]
    as_gemma = {"byte_fallback": True, "split_digits": True, "add_dummy_prefix": False, "user_defined_symbols": runs}
    model = train(corpus()[:500], vocab_size=800, character_coverage=0.98, **as_gemma)
    tokens = [model.id_to_piece(number) for number in range(len(model))]
    added = [added_token(t.replace("▁", space), tokens.index(t), t not in runs) for t in tokens[:3] + runs]
    scores = [model.get_score(number) for number in range(len(model))]
    path = write_vocabulary(tmp_path / "vocab.gguf", specification(tokens, [], added), "gemma3", scores=scores)
    assert_same(snug, path, model.encode, [text.replace(">", "").replace("▁", "") for text in TEXTS])


def test_sentence_piece_itself(snug, tmp_path):
    path, _ = sentence_piece_vocabulary(tmp_path / "vocab.gguf")
    assert_same(snug, path, sentence_piece_model().encode, [text.replace(">", "") for text in TEXTS])


@pytest.mark.parametrize("unit", ["l", " "])
def test_a_megabyte_long_word(snug, tmp_path, unit):
    spec = byte_level_specification("llama-bpe")
    path = write_vocabulary(tmp_path / "vocab.gguf", spec, pre="llama-bpe")
    assert_same(snug, path, hugging_face(spec), [unit * 2**20 + "!"])


@pytest.mark.parametrize("pre", ["deepseek-llm", "deepseek-v3", "kimi-k2"])
def test_a_megabyte_of_spaces_is_kept(snug, tmp_path, pre):
    tokens, _ = byte_level_vocabulary()
    path = write_vocabulary(tmp_path / "vocab.gguf", byte_level_specification(pre), pre=pre)
    assert "".join(tokens[number] for number in tokenize(snug, path, " " * 2**20 + "1")) == "Ġ" * 2**20 + "1"


def test_invalid_utf8_keeps_its_bytes(snug, tmp_path):
    path = write_vocabulary(tmp_path / "vocab.gguf", byte_level_specification("qwen2"), pre="qwen2")
    data = b"caf\xe9 \xff\xfe\xc0\x80 \xed\xa0\x80 hello\xf0\x9f\x98"
    tokens, _ = byte_level_vocabulary()
    byte_of = {character: byte for byte, character in gguf.vocab.bytes_to_unicode().items()}
    assert bytes(byte_of[c] for number in tokenize(snug, path, data) for c in tokens[number]) == data
