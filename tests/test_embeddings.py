"""Static embeddings as `pretrained_vectors`: synthetic model2vec directories, and a real one."""

import random
import sys

import ftrs
import numpy as np
import pytest
from helpers import (
    LOSSES,
    ROOT,
    assert_same_predictions,
    compute_accuracy,
    require_dependency,
    require_module,
    run_examples,
    run_python,
    split_labels,
    write_lines,
)

TOPIC_COUNT = 3
POTION = "hf://minishlab/potion-base-8M"
_rng = random.Random(0)
# The token at index i has the topic i % TOPIC_COUNT.
WORDS = sorted({"".join(_rng.choices("abcdefghijklmnop", k=7)) for _ in range(1500)})[:1200]
CHARACTERS = [chr(0x4E00 + index) for index in range(300)]
# A pair's topic differs from that of both its characters.
PAIRS = [CHARACTERS[i - 2] + CHARACTERS[(i + 1) % 300] for i in range(300)]
SUFFIXES = ["##qqq", "##rrr", "##sss"]
CYRILLIC = ["альфа", "бета", "гамма"]


def write_embedding(directory, transform=lambda vectors: {"embeddings": vectors}):
    """Write an embedding whose tokens cluster by topic, with the tensors of `transform`."""
    require_module("tokenizers")
    require_module("safetensors")
    from safetensors.numpy import save_file
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    tokens = [*WORDS, *CHARACTERS, *PAIRS, *SUFFIXES, *CYRILLIC, "stem", "[UNK]"]
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(TOPIC_COUNT, 24))
    vectors = centers[np.arange(len(tokens)) % TOPIC_COUNT] + rng.normal(size=(len(tokens), 24))
    vectors[-2] = 0
    tokenizer = Tokenizer(models.WordPiece({x: i for i, x in enumerate(tokens)}, unk_token="[UNK]"))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Whitespace(), decoders.WordPiece()
    tokenizer.add_special_tokens(["[UNK]"])
    tokenizer.save(str(directory / "tokenizer.json"))
    save_file(transform(vectors.astype(np.float32)), directory / "model.safetensors")
    return str(directory)


@pytest.fixture(scope="module")
def embedding(tmp_path_factory):
    return write_embedding(tmp_path_factory.mktemp("embedding"))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("noise_word_count", [1, 30])
def test_random_vectors_do_not_override_perfect_lexical_features(tmp_path, noise_word_count, seed):
    rng, labels = random.Random(seed), ["good", "bad", "meh"]
    texts = [f"{rng.choice(labels)} w{rng.randrange(30)} w{rng.randrange(30)}" for _ in range(3000)]
    lines = [f"__label__{text.split()[0]} {text}" for text in texts]
    words = [*labels, *(f"w{index}" for index in range(noise_word_count))]
    path = write_lines(tmp_path / "v.vec", [f"{x} {rng.random()} {rng.random()}" for x in words])
    model = ftrs.train_supervised(lines[:2000], pretrained_vectors=path, thread=1, verbose=0)
    assert model.test(lines[2000:])[1] == 1


def generate_topic_examples(tokens, count, length=3, separator=" ", seed=0):
    """Return lines of `length` tokens of one topic, which is the label."""
    rng = random.Random(seed)
    topics = (index % TOPIC_COUNT for index in range(count))
    return [
        f"__label__{topic} {separator.join(rng.choices(tokens[topic::TOPIC_COUNT], k=length))}"
        for topic in topics
    ]


# The two sets share no word.
TRAIN, TEST = generate_topic_examples(WORDS[:600], 60), generate_topic_examples(WORDS[600:], 300)


def train_classifier(examples, embedding, **options):
    options = {"thread": 1, "verbose": 0} | options
    return ftrs.train_supervised(examples, pretrained_vectors=embedding, **options)


@pytest.mark.parametrize("loss", LOSSES)
def test_words_outside_the_corpus_are_classified(embedding, loss):
    assert compute_accuracy(train_classifier(TRAIN, None, loss=loss), TEST) < 0.5
    assert compute_accuracy(train_classifier(TRAIN, embedding, loss=loss), TEST) > 0.97


def test_a_corpus_with_a_holdout_set_uses_the_embedding(embedding):
    model = train_classifier(generate_topic_examples(WORDS[:600], 7000), embedding, maxn=0)
    assert compute_accuracy(model, TEST) > 0.97


def test_an_uninformative_embedding_gets_little_weight(embedding):
    # Consecutive words have different topics, so the embedding is independent of these labels.
    tokens = [WORDS[i % TOPIC_COUNT * 300 + i // TOPIC_COUNT] for i in range(900)]
    train, test = (generate_topic_examples(tokens, 900, 2, seed=seed) for seed in (0, 1))
    plain, mixed = (train_classifier(train, source, maxn=0) for source in (None, embedding))
    assert compute_accuracy(mixed, test) > compute_accuracy(plain, test) - 0.02 > 0.9


def test_a_corpus_word_gets_the_sum_of_its_subword_tokens(embedding):
    words = ["stemqqq", "stemrrr", "stemsss"]
    # Each word occurs with every label, so only its suffix's vector can tell its topic.
    train = TRAIN + [f"__label__{label} {' '.join(words)}" for label in range(TOPIC_COUNT)]
    model = train_classifier(train, embedding, maxn=0, word_ngrams=1)
    assert [model.predict(word)[0][0] for word in words] == [f"__label__{i}" for i in range(3)]
    assert not any(token in model for token in ("##qqq", "qqq", "[UNK]", "[unk]"))


def test_only_words_in_the_scripts_of_the_corpus_are_added(embedding):
    model = train_classifier([*TRAIN, f"__label__0 {CYRILLIC[0]}"], embedding)
    assert [word in model for word in (WORDS[-1], *CYRILLIC[:2])] == [True, True, False]
    assert CHARACTERS[0] not in model


def test_unsegmented_text_gets_the_vectors_of_its_longest_tokens(embedding):
    train = generate_topic_examples(CHARACTERS[:150], 60, 8, "")
    model = train_classifier(train, embedding, minn=1, maxn=2)
    assert WORDS[0] not in model
    for tokens in (CHARACTERS[150:], PAIRS[153:297]):
        assert compute_accuracy(model, generate_topic_examples(tokens, 300, 4, "")) > 0.97


def test_the_file_is_an_ordinary_model(embedding, tmp_path):
    import fasttext

    model = train_classifier(TRAIN, embedding, portable=True)
    model.save_model(path := str(tmp_path / "model.bin"))
    assert_same_predictions(model, fasttext.load_model(path), split_labels(TEST[:30])[0])
    assert model.explain(f"unknown {WORDS[-3]}").top(1)[0][0] == WORDS[-3]
    updated = ftrs.train_supervised(TRAIN[:9], init=path, thread=1, verbose=0)
    model.quantize()
    assert min(compute_accuracy(updated, TEST), compute_accuracy(model, TEST)) > 0.95


def test_pruning_prefers_the_words_of_the_corpus(embedding):
    model = train_classifier(TRAIN, embedding, maxn=0, word_ngrams=1)
    corpus_words = set(" ".join(split_labels(TRAIN)[0]).split())
    counts = dict(zip(*model.get_words(include_freq=True), strict=True))
    assert {word for word in WORDS if counts[word]} == corpus_words
    model.quantize(cutoff=300)
    assert len(corpus_words - set(model.words)) < 0.05 * len(corpus_words)


def test_training_is_reproducible_and_snapshots_do_not_change_it(embedding):
    expected = train_classifier(TRAIN, embedding, epoch=3)
    validated = train_classifier(TRAIN, embedding, epoch=3, validation=TEST)
    assert validated.to_bytes() == expected.to_bytes()


def test_every_entry_point_accepts_an_embedding(embedding, tmp_path, autotune_clock):
    from ftrs.sklearn import FastTextClassifier

    train, test = (write_lines(tmp_path / name, x) for name, x in [("a", TRAIN), ("b", TEST)])
    command = ["supervised", "-input", train, "-output", tmp_path / "cli", "-verbose", 0]
    run_python("import ftrs.__main__", *command, "-pretrainedVectors", embedding, check=True)
    tuned = train_classifier(TRAIN, embedding, autotune_validation_file=test, autotune_duration=1)
    for model in (ftrs.load_model(tmp_path / "cli.bin"), tuned):
        assert compute_accuracy(model, TEST) > 0.97
    estimator = FastTextClassifier(pretrained_vectors=embedding).fit(*split_labels(TRAIN))
    assert estimator.score(*split_labels(TEST)) > 0.97
    assert ftrs.cross_validate(TRAIN, pretrained_vectors=embedding, thread=1).micro.precision > 0.95


def test_fasttext_recipe_initializes_word_rows(embedding):
    from safetensors.numpy import load_file

    model = train_classifier(TRAIN, embedding, lr=0)
    expected = load_file(f"{embedding}/model.safetensors")["embeddings"][700]
    assert model.get_word_vector(WORDS[700]).tolist() == expected.tolist()


@pytest.mark.filterwarnings("ignore::ftrs.DataWarning")
@pytest.mark.parametrize(
    "examples",
    [TRAIN[:1], ["__label__a xyz", "__label__b zyx"], [TRAIN[0], f"__label__b {TRAIN[0]}"]],
)
def test_degenerate_corpora_give_finite_probabilities(embedding, examples):
    probabilities = train_classifier(examples, embedding).predict_proba(WORDS[:9])
    assert ((probabilities >= 0) & (probabilities <= 1)).all()


@pytest.mark.parametrize(
    "transform",
    [
        lambda x: {"embedding.weight": x},
        lambda x: {"embeddings": x.astype(np.float16)},
        lambda x: {"embeddings": (x * 15).astype(np.int8)},
        lambda x: {
            "embeddings": x[:30].copy(),
            "mapping": np.arange(len(x)) % 30,
            "weights": np.ones(len(x)),
        },
    ],
    ids=["sentence-transformers", "float16", "int8", "quantized-vocabulary"],
)
def test_other_tensor_layouts_are_read(tmp_path, transform):
    model = train_classifier(TRAIN, write_embedding(tmp_path, transform))
    assert compute_accuracy(model, TEST) > 0.97


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda x: {"encoder.weight": x}, "not a static embedding"),
        (lambda x: {"embeddings": x[:5].copy()}, "has 5 vectors for 1,808 tokens"),
        (lambda x: {"embeddings": x.ravel()}, "not two dimensions"),
        (lambda x: {"embeddings": x * np.nan}, "have NaN"),
        (lambda x: {"embeddings": x, "mapping": np.array([10**6])}, "out of bounds"),
    ],
)
def test_invalid_tensors_are_rejected(tmp_path, transform, message):
    with pytest.raises(ftrs.DataError, match=message):
        train_classifier(TRAIN, write_embedding(tmp_path, transform))


@pytest.mark.parametrize("file_name", ["tokenizer.json", "model.safetensors"])
def test_errors_name_a_truncated_or_missing_file(tmp_path, file_name):
    directory, path = write_embedding(tmp_path), tmp_path / file_name
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ftrs.DataError, match=f"cannot read {file_name}"):
        train_classifier(TRAIN, directory)
    path.unlink()
    with pytest.raises(FileNotFoundError, match=f"has no {file_name}"):
        train_classifier(TRAIN, directory)


def test_a_missing_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(ftrs.OptionError, match=r"pip install 'ftrs\[hub\]'"):
        train_classifier(TRAIN, POTION)


def test_potion_classifies_tickets_in_other_words(monkeypatch):
    require_module("tokenizers")
    require_module("huggingface_hub")
    try:
        model = train_classifier(ROOT / "examples/tickets.txt", POTION)
    except OSError as error:
        require_dependency(False, f"the Hugging Face Hub ({error})")
    expected = {"billing": "fees taxes", "delivery": "freight truck", "login": "username hacker"}
    assert {label: model.predict(text)[0][0] for label, text in expected.items()} == {
        label: f"__label__{label}" for label in expected
    }
    monkeypatch.chdir(ROOT)
    # The page's example is tagged `py`, so that it runs only here, where the Hub is reachable.
    assert run_examples(ROOT / "docs/pretrained-embeddings.md", "py") == 1
