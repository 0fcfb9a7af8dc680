"""Feature extraction: from text to rows of the input matrix. All text is bytes."""

import re

EOS = b"</s>"


def compute_fnv1a(data):
    """Return the 32-bit FNV-1a hash, with each byte sign-extended as in fastText."""
    value = 2166136261
    for byte in data:
        signed = byte if byte < 128 else byte | 0xFFFFFF00
        value = (value ^ signed) * 16777619 % 2**32
    return value


def get_char_ngrams(word, minn, maxn):
    chars = re.findall(rb"[^\x80-\xbf][\x80-\xbf]*", b"<" + word + b">")
    return [
        b"".join(chars[start : start + n])
        for start in range(len(chars))
        for n in range(max(minn, 1), maxn + 1)
        if start + n <= len(chars) and not (n == 1 and start in (0, len(chars) - 1))
    ]


def hash_word_ngram(words):
    value = 0
    for word in words:
        signed = (compute_fnv1a(word) + 2**31) % 2**32 - 2**31
        value = (value * 116049371 + signed) % 2**64
    return value


def get_word_feature_ids(word, word_ids, options):
    """Return the rows of `word` and its n-grams. `word_ids` maps dictionary words to rows."""
    ngrams = [] if word == EOS else get_char_ngrams(word, options["minn"], options["maxn"])
    own_id = [word_ids[word]] if word in word_ids else []
    return own_id + [len(word_ids) + compute_fnv1a(ngram) % options["bucket"] for ngram in ngrams]


def get_text_feature_ids(text, word_ids, options):
    tokens = text.replace(b"\0", b" ").split()
    words = [token for token in tokens if not token.startswith(b"__label__")] + [EOS]
    feature_ids = [i for word in words for i in get_word_feature_ids(word, word_ids, options)]
    for n in range(2, options["word_ngrams"] + 1):
        for start in range(len(words) - n + 1):
            bucket = hash_word_ngram(words[start : start + n]) % options["bucket"]
            feature_ids.append(len(word_ids) + bucket)
    return feature_ids
