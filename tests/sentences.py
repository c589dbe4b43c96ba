"""The real models and the texts on which snug is compared with sentence-transformers."""

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
REAL_CONTEXT = 512

TIDES = "The moon's pull raises the sea twice a day, and the harbour's boats rise and fall with it. "
TEXTS = [
    "Why does the sea rise and fall?",
    "",
    "A café in Zürich serves CRÈME BRÛLÉE for 12.50 francs!",
    "def mean(xs):\r\n\treturn sum(xs) / len(xs)",
    "潮の満ち引きは月の引力による。Приливы вызывает Луна. 🌊",
    TIDES * 5,
    "Bread needs flour, water, salt and time. " * 40 + TIDES * 20,  # past the context
]
QUERY = TEXTS[0]
DOCUMENTS = [TIDES, *TEXTS[1:], "Tides are the rise and fall of the sea, caused by the gravity of the moon and sun."]
