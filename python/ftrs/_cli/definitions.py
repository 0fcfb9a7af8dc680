"""Each command's function, flags, description and examples."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from .._options import Options
from . import annotate, commands, evaluate, flags, serve
from .flags import Flag


class Command(NamedTuple):
    # Called with the command's name, its positional arguments and its flags.
    run: Callable[[str, list[str], Options], None]
    summary: str
    usage: str
    # The paragraphs that follow the summary.
    description: Sequence[str]
    examples: Sequence[str]
    flag_groups: dict[str, Sequence[Flag]]
    # Flags that are accepted but have no effect, unless they are also in `flag_groups`.
    ignored_flags: Sequence[Flag] = ()


_TRAINING_USAGE = "-input FILE -output PREFIX [flags]"
_SCORING_USAGE = "MODEL FILE [k] [threshold] [flags]"
# fastText takes every flag in every training command, and ignores those that do not apply.
_FASTTEXT_FLAGS = (
    *flags.OUTPUT_FLAGS,
    *flags.CLASSIFIER_FLAGS,
    *flags.FITTING_FLAGS,
    *flags.TABLE_FLAGS,
    *flags.AUTOTUNE_FLAGS,
    *flags.QUANTIZE_FLAGS,
    *flags.RETRAINING_FLAGS,
)
_LABELED_INPUT_NOTE = (
    "Each line of FILE has one or more labels and a text, such as '__label__billing I was charged "
    "twice'. With a table flag, FILE is a CSV, TSV, JSON, Parquet or xlsx file, or a directory of "
    "them."
)
_RECIPE_NOTE = (
    "A default such as [auto / 5] is chosen from the corpus. With -recipe fasttext, or with -lr "
    "and no -recipe, training uses fastText's update rule and the second value."
)
_SCORING_NOTE = (
    "FILE may be compressed with gzip or zstd, and - is standard input. Each text gets its k most "
    "probable labels that reach the threshold. k is 1 by default, and -1 means all labels. The "
    "threshold is a number, 0 by default, or a JSON file that maps labels to numbers."
)
_PREDICTION_FLAGS: dict[str, Sequence[Flag]] = {
    "output": (
        Flag("--only", "A,B", "choose among these labels"),
        Flag("--json", None, "print a JSON object for each line, as ftrs serve does"),
    ),
    "flags": (flags.ENCODING, *flags.MODEL_FLAGS),
}
_TEST_FLAGS: dict[str, Sequence[Flag]] = {
    "flags": (flags.ENCODING, *flags.MODEL_FLAGS),
    "tables": flags.TABLE_FLAGS,
}


def _define_vector_training(name: str, summary: str, objective: str) -> Command:
    return Command(
        commands.run_training,
        summary,
        _TRAINING_USAGE,
        [
            f"{objective} FILE is text with spaces between its words, so segment Chinese, Japanese "
            "and Thai first. Useful vectors need millions of words.",
            "PREFIX.bin is the model, which also has vectors for out-of-vocabulary words. "
            "PREFIX.vec lists the vocabulary's vectors as text.",
        ],
        [f"ftrs {name} -input corpus.txt -output words -dim 50"],
        {
            "output": flags.OUTPUT_FLAGS,
            "training": (*flags.WORD_VECTOR_FLAGS, flags.INIT, flags.MEMORY),
            "tables": flags.LAYOUT_FLAGS,
        },
        _FASTTEXT_FLAGS,
    )


def _define_vector_printing(summary: str, description: str, example: str) -> Command:
    groups: dict[str, Sequence[Flag]] = {"flags": (flags.ENCODING, *flags.MODEL_FLAGS)}
    return Command(
        commands.print_vectors, summary, "MODEL [flags]", [description], [example], groups
    )


def _define_query(
    run: Callable[[str, list[str], Options], None],
    summary: str,
    usage: str,
    description: str,
    example: str,
) -> Command:
    return Command(
        run,
        summary,
        f"{usage} [flags]",
        [description],
        [example],
        {"flags": flags.MODEL_FLAGS},
        [flags.ENCODING],
    )


_WORD_VECTOR_DESCRIPTION = (
    "Each output line has a word and the components of its vector. An out-of-vocabulary word gets "
    "the mean of its character n-grams, or zeros if the model has none."
)

COMMANDS = {
    "supervised": Command(
        commands.run_training,
        "train a classifier",
        _TRAINING_USAGE,
        [
            _LABELED_INPUT_NOTE,
            "PREFIX.bin is the model. With -init, training updates an existing model, and may add "
            "labels to it. With few examples per label, -pretrainedVectors improves accuracy.",
            _RECIPE_NOTE,
        ],
        [
            "ftrs supervised -input train.txt -output model",
            "ftrs supervised -input tickets.csv --text-column text --label-column topic \\\n"
            "    --validation 0.2 -output tickets",
            "ftrs supervised -input new.txt -init model.bin -output updated",
        ],
        {
            "output": flags.OUTPUT_FLAGS,
            "training": (*flags.CLASSIFIER_FLAGS, *flags.FITTING_FLAGS),
            "tables": flags.TABLE_FLAGS,
            "autotune": flags.AUTOTUNE_FLAGS,
        },
        _FASTTEXT_FLAGS,
    ),
    "cross-validate": Command(
        evaluate.run_cross_validation,
        "estimate accuracy, and list likely label errors",
        "-input FILE [flags]",
        [
            "Each fold is predicted by a classifier that is trained on the other folds. The report "
            "is that of ftrs evaluate, on all folds together. No model is saved.",
            _LABELED_INPUT_NOTE,
            _RECIPE_NOTE,
        ],
        ["ftrs cross-validate -input train.txt --html report.html"],
        {
            "report": evaluate.CROSS_VALIDATION_FLAGS,
            "training": flags.CLASSIFIER_FLAGS,
            "tables": flags.TABLE_FLAGS,
        },
    ),
    "quantize": Command(
        commands.run_quantization,
        "compress PREFIX.bin to PREFIX.ftz",
        "-output PREFIX [flags]",
        [
            "Product quantization stores each subvector of the weights in one byte. -cutoff also "
            "prunes the least important words and n-grams, and -retrain then fine-tunes the rest. "
            "PREFIX.bin is not modified."
        ],
        [
            "ftrs quantize -output model",
            "ftrs quantize -output model -cutoff 50000 -qnorm -retrain -input train.txt",
        ],
        {
            "flags": flags.QUANTIZE_FLAGS,
            "retraining": flags.RETRAINING_FLAGS,
            "tables": flags.TABLE_FLAGS,
        },
        _FASTTEXT_FLAGS,
    ),
    "test": Command(
        commands.print_scores,
        "print precision and recall",
        _SCORING_USAGE,
        [
            "The output has the number of examples (N), the precision (P@k) and the recall (R@k). "
            "As in fastText, labels that the model does not have are not counted.",
            _LABELED_INPUT_NOTE,
            _SCORING_NOTE,
        ],
        ["ftrs test model.bin test.txt", "ftrs test model.bin test.txt -1 0.3"],
        _TEST_FLAGS,
    ),
    "test-label": Command(
        commands.print_scores,
        "print precision and recall per label",
        _SCORING_USAGE,
        [
            "The output has each label's F1, precision and recall, and then that of ftrs test. "
            "An undefined ratio is printed as dashes.",
            _LABELED_INPUT_NOTE,
            _SCORING_NOTE,
        ],
        ["ftrs test-label model.bin test.txt"],
        _TEST_FLAGS,
    ),
    "evaluate": Command(
        evaluate.run_evaluation,
        "print a report with confusions and mistakes",
        _SCORING_USAGE,
        [
            "The report has the accuracy, each label's scores, thresholds for given precisions, "
            "the most frequent confusions and the most confident mistakes. A label that the model "
            "does not have counts as a false negative.",
            _LABELED_INPUT_NOTE,
            _SCORING_NOTE,
        ],
        [
            "ftrs evaluate model.bin test.txt --html report.html",
            "ftrs evaluate updated.bin test.txt --baseline model.bin",
        ],
        {"report": evaluate.EVALUATION_FLAGS} | _TEST_FLAGS,
    ),
    "predict": Command(
        commands.print_predictions,
        "print each line's top labels",
        _SCORING_USAGE,
        [
            "Each line of FILE is one text, and gives one line of output. A pipe is answered line "
            "by line. For a table, use ftrs annotate.",
            _SCORING_NOTE,
        ],
        ["ftrs predict model.bin texts.txt", 'echo "My parcel is late" | ftrs predict model.bin -'],
        _PREDICTION_FLAGS,
    ),
    "predict-prob": Command(
        commands.print_predictions,
        "print each line's top labels and their probabilities",
        _SCORING_USAGE,
        [
            "The output is that of ftrs predict, with each label followed by its probability.",
            _SCORING_NOTE,
        ],
        ['echo "My parcel is late" | ftrs predict-prob model.bin - 2'],
        _PREDICTION_FLAGS,
    ),
    "annotate": Command(
        annotate.run_annotation,
        "add predictions to tables, and filter their rows",
        "INPUT... --output PATH --model NAME=PATH [flags]",
        [
            "INPUT is a CSV, TSV, JSON, Parquet, xlsx or text file, a directory, a URL, or - for "
            "standard input. Each output is a copy of its input with new columns. The text is read "
            "from the column 'text', unless --text-column names another.",
            "--model, --score, --in-scope, --keep, --keep-top and --partition-by may be repeated. "
            "Each output file is written atomically, and running the same command again skips the "
            "finished files.",
        ],
        [
            "ftrs annotate tickets.csv --output routed.csv --model predicted=model.bin",
            "ftrs annotate shards/ --output kept/ --score billing=model.bin:billing \\\n"
            "    --keep-top billing=0.1",
            "ftrs annotate shards/ --output split/ --model predicted=model.bin \\\n"
            "    --partition-by predicted",
        ],
        {"flags": annotate.ANNOTATE_FLAGS, "tables": flags.LAYOUT_FLAGS},
    ),
    "serve": Command(
        serve.run_server,
        "serve models over HTTP",
        "NAME=PATH... [flags]",
        [
            'POST {"texts": [...]} to /v1/models/NAME/predict, /embed or /explain. GET / is a page '
            "for trying texts, and /openapi.json describes every route.",
            "A model is reloaded when its file is replaced. If the environment variable FTRS_TOKEN "
            "is set, requests must send it as a bearer token. A --host that is not a loopback "
            "address needs that token, or --allow-unauthenticated.",
        ],
        [
            "ftrs serve topic=model.bin --port 8000",
            'curl localhost:8000/v1/models/topic/predict --json \'{"texts": ["Hello"]}\'',
        ],
        {"network": serve.NETWORK_FLAGS, "limits": serve.LIMIT_FLAGS, "models": serve.MODEL_FLAGS},
    ),
    "skipgram": _define_vector_training(
        "skipgram",
        "train word vectors by skip-gram",
        "Each word predicts the words in its context window.",
    ),
    "cbow": _define_vector_training(
        "cbow",
        "train word vectors by CBOW",
        "Each word is predicted from its context window. Without -lr, a short run has a learning "
        "rate of up to 0.15.",
    ),
    "print-word-vectors": _define_vector_printing(
        "print the vector of each word on stdin",
        _WORD_VECTOR_DESCRIPTION,
        'echo "parcel refund" | ftrs print-word-vectors words.bin',
    ),
    "print-vectors": _define_vector_printing(
        "alias of print-word-vectors",
        _WORD_VECTOR_DESCRIPTION,
        'echo "parcel refund" | ftrs print-vectors words.bin',
    ),
    "print-sentence-vectors": _define_vector_printing(
        "print the vector of each line on stdin",
        "For word vectors, it is the mean of the line's word vectors, each normalized to length 1. "
        "For a classifier, it is the hidden vector.",
        'echo "my parcel is late" | ftrs print-sentence-vectors words.bin',
    ),
    "print-ngrams": _define_query(
        commands.print_ngrams,
        "print a word's n-grams and their vectors",
        "MODEL WORD",
        "The first line is WORD itself, if it is in the vocabulary. Each other line is one of its "
        "character n-grams, in which < and > mark the ends of the word.",
        "ftrs print-ngrams words.bin parcel",
    ),
    "nn": _define_query(
        commands.print_neighbors,
        "print the nearest neighbors of each word on stdin",
        "MODEL [k]",
        "Each query prints the k nearest other words, 10 by default, with their cosine similarity. "
        "The command prompts for words until the end of its input.",
        "echo parcel | ftrs nn words.bin 5",
    ),
    "analogies": _define_query(
        commands.print_neighbors,
        "print the nearest neighbors of A - B + C",
        "MODEL [k]",
        "Each three words on standard input are one query. It prints the k nearest other words, 10 "
        "by default, with their cosine similarity.",
        'echo "berlin germany france" | ftrs analogies words.bin 5',
    ),
    "dump": _define_query(
        commands.dump_model,
        "print a part of a model",
        "MODEL args|dict|input|output",
        "args is the training options in the file's header. dict is each word and label with its "
        "count. input and output are the weight matrices, which a quantized model cannot print.",
        "ftrs dump model.bin args",
    ),
}
