"""Texts that are hard to tokenize, and the comparison of `snug tokenize` with an oracle."""

import json
import random
import unicodedata

AWKWARD = [
    "Hello, world! The quick brown fox jumps over the lazy dog.",
    " leading, trailing  and   inner    spaces     ",
    "a\n\nb\r\n\r\nc\rd \n \n  e\t\tf \t\n",
    " " * 70 + "x" + "\n" * 40 + " " * 33,
    "def f(x):\n    return {'a': x[1:] // 2}  # note\n\n\tpath = /usr/bin\n//\n/",
    "I'm you're he'll she'd we've it's don't I'M YOU'RE HE'LL We'Ve IT'Same 'tis o'clock it'\u017fo it\u2019s ''s",
    "1 12 123 1234 1234567 3.14159 1,000,000 x86_64 \u0663\u0664\u0665\u0666 \u00bd \u00b2\u00b3 \u2167 \uff11\uff12",
    "camelCaseWord HTTPServer XMLHttpRequest \u01c5ungla \u02b0a STRASSE stra\u00dfe \u0130stanbul",
    "Привет, мир! Ελληνικά שלום עולם مرحبا بالعالم",
    "你好世界。こんにちは、カタカナー 안녕하세요 สวัสดีครับ नमस्ते दुनिया தமிழ் Cửa Việt",
    "😀 👩\u200d👩\u200d👧\u200d👦 👍🏽 🇩🇪 ❤\ufe0f 1\ufe0f\u20e3 𝕳𝖊𝖑𝖑𝖔 \U0010ffff \U000e0041",
    "e\u0301 \u00e9 a\u0323\u0307 a\u0307\u0323 \u0301\u0301 \u212b \u2126 \u0958 \u0344 \uf900 <\u0338",
    "\u1100\u1161\u11a8 \uac00\u11a8 \uac00\u11a7 \u1100\u1161\u11a7 \u0b47\u0b3e \u0f71\u0f73",
    "a\u00a0\u00a0b\u0085\u0085c\u2028\u2029d\u3000\u3000e\u2003 f\u200b\u200bg \u180e\u180eh \u180e! \x1c\x1fi\v\fj",
    "\ufeffBOM \0 a\0b\0\0 \x01\x04\x7f \x1b[0m \ufffd",
    "\u2581 a\u2581b \u2581\u2581c Ġ Ċ",
    '!!!???... --> <= ~^|$+ (((a))) "quoted" !\n\n?\r\n',
    "<|endoftext|>a<|im_start|>user\n hi <|im_end|> \n<|im_end|><|im_end <|IM_END|> <<|im_end|>\u0338",
    "<s>a</s> <s> b\n</s>\u3000\n c<unk> <think>\n\n</think>x<think <think>>",
]
# Long enough in Unicode that every library agrees on their classes and their normal forms.
OLD_CHARACTERS = [
    character
    for character in map(chr, range(0x20, 0x3400))
    if unicodedata.ucd_3_2_0.category(character) == unicodedata.category(character) != "Cn"
]
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
ADDED = ["<think>", "</think>", "<think>>"]


def random_text(seed, parts):
    rng = random.Random(seed)

    def part():
        text = rng.choice(AWKWARD)
        start = rng.randrange(len(text))
        stretch = text[start : start + rng.randint(1, 12)]
        blanks = rng.choice(" \n\t") * rng.randint(1, 4)
        return rng.choice([stretch, stretch, stretch, blanks, rng.choice(OLD_CHARACTERS), rng.choice(SPECIAL + ADDED)])

    return "".join(part() for _ in range(parts))


TEXTS = ["", " ", "\n", *AWKWARD, random_text(1, 20_000), " ".join(f"a{c}{c}1{c}" for c in OLD_CHARACTERS)]


def tokenize(snug, path, text):
    return json.loads(snug("tokenize", path, stdin=text).stdout)


def assert_same(snug, path, oracle, texts=TEXTS):
    for text in texts:
        ours, theirs = tokenize(snug, path, text), oracle(text)
        # From the first difference on, since pytest would take minutes to compare long lists.
        pairs = enumerate(zip([*ours, None], [*theirs, None], strict=False))
        at = next((index for index, (a, b) in pairs if a != b), len(ours))
        assert ours[at : at + 8] == theirs[at : at + 8], f"at token {at} of {text[:200]!r}"
