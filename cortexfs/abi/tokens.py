"""Estimate the number of tokens in a text, without a tokenizer.

Each character has a weight that depends on its class, and so has each boundary at which tokenizers
tend to split. Code, prose and CJK text therefore get their own rates, even within one text. The
weights are a least-squares fit to the vocabularies of Llama 3, Llama 4 and Mistral's Tekken.
tests/bench/tokens.py measures the error on other text.

It underestimates base64, and text other than English if the vocabulary is small. It overestimates
CJK text for the largest vocabularies. An agent scales its estimates up when its provider reports
higher counts.
"""

TOKENIZER = "cortexfs-estimate-2"

# A non-ASCII character is classified by its first UTF-8 byte. Later classes override earlier ones.
_CLASSES = {
    "-": range(256),
    "*": (*range(32), 0xE2, 0xEE, 0xEF),  # Controls, symbols and full-width marks.
    ".": range(33, 127),
    " ": b" \t\r",
    "\n": b"\n",
    "a": range(ord("a"), ord("z") + 1),
    "A": range(ord("A"), ord("Z") + 1),
    "0": b"0123456789",
    "L": range(0xC2, 0xCD),  # Latin with accents.
    "G": range(0xCD, 0xE0),  # Greek, Hebrew, Arabic.
    "C": range(0xD0, 0xD5),  # Cyrillic.
    "I": (0xE0, 0xE1),  # The scripts of South and South-East Asia.
    "K": (0xE3,),  # Kana.
    "H": range(0xE4, 0xEA),  # Han.
    "O": range(0xEA, 0xEE),  # Hangul.
    "E": range(0xF0, 0xF8),  # Emoji and rare Han.
}
_TABLE = bytes({byte: ord(name) for name, span in _CLASSES.items() for byte in span}.values())

# The weights, in hundredths of a token.
_ASCII = {b"a": 12, b"A": 41, b"0": 98, b".": 22, b"\n": 58, b" ": 2, b"*": 97}
_ASCII |= {b" a": 49, b" .": 117, b" 0": 192, b".a": 40, b"a.": 29, b"aA": 38, b"0a": 39}
_ALL = _ASCII | {b"L": 143, b"G": 44, b"C": 30, b"I": 48, b"K": 61, b"H": 83, b"O": 77, b"E": 232}


def estimate(text: str) -> int:
    classes = f" {text}".encode(errors="replace").translate(_TABLE) if text else b""
    weights = _ASCII if text.isascii() else _ALL
    return -(-sum(weight * classes.count(pattern) for pattern, weight in weights.items()) // 100)
