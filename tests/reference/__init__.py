"""A readable NumPy implementation of fastText, which is the oracle for the Rust core."""

from .features import compute_fnv1a, get_char_ngrams, get_text_feature_ids, get_word_feature_ids
from .losses import compute_probabilities, run_output_step
from .tree import compute_huffman_paths
from .weighted import compute_bias, train_weighted_epoch
from .window import train_on_sentence

# Forwarding alias.
huffman_paths = compute_huffman_paths

__all__ = [
    "compute_bias",
    "compute_fnv1a",
    "compute_huffman_paths",
    "compute_probabilities",
    "get_char_ngrams",
    "get_text_feature_ids",
    "get_word_feature_ids",
    "run_output_step",
    "train_on_sentence",
    "train_weighted_epoch",
]
