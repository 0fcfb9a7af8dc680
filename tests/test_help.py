"""`ftrs COMMAND --help` describes the command and its flags, and its examples run."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from ftrs._cli.definitions import COMMANDS
from ftrs._cli.flags import CommandParser
from ftrs.cli import main
from helpers import ROOT


def read_help(capsys, *arguments):
    assert main(list(arguments)) == 0
    return capsys.readouterr().out


def parse_examples(help_text):
    """Return the standard input and the arguments of each example that calls ftrs."""
    section = re.search(r"^examples:\n(.*?)\n\n", help_text, re.S | re.M)[1].replace("\\\n", "")
    matches = re.findall(r"^  (?:echo (.*) \| )?ftrs (.*)", section, re.M)
    return [(text.strip('"'), shlex.split(command)) for text, command in matches]


@pytest.fixture
def example_files(tmp_path, monkeypatch, vectors):
    """Create the files that the examples name, in the working directory."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shards").mkdir()
    for name in ("train.txt", "test.txt", "new.txt", "texts.txt", "corpus.txt"):
        shutil.copy(ROOT / "examples/tickets.txt", name)
    for name in ("tickets.csv", "shards/0.csv"):
        shutil.copy(ROOT / "examples/tickets.csv", name)
    assert main(["supervised", "-input", "train.txt", "-output", "model", "-verbose", "0"]) == 0
    shutil.copy("model.bin", "updated.bin")
    vectors.save_model("words.bin")


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_a_description_an_example_and_every_flag(name, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    help_text = read_help(capsys, name, "--help")
    assert help_text == read_help(capsys, "help", name)
    assert f"\n  {name} " in read_help(capsys, "--help")
    usage, _summary, *description = help_text.partition("\n\nexamples:")[0].split("\n\n")
    assert usage.startswith(f"usage: ftrs {name} ") and description
    assert {arguments[0] for _, arguments in parse_examples(help_text)} == {name}
    assert max(map(len, help_text.splitlines())) <= 80
    for flags in COMMANDS[name].flag_groups.values():
        for flag in flags:
            first_word = re.escape(flag.help.split()[0])
            assert re.search(rf"^  {flag.spelling}\b.*\s+{first_word}", help_text, re.M)


@pytest.mark.parametrize("name", sorted(COMMANDS.keys() - {"serve"}))
def test_examples_run(name, example_files, capsys, monkeypatch):
    for text, arguments in parse_examples(read_help(capsys, name, "--help")):
        Path("stdin.txt").write_text(f"{text}\n", "utf-8")
        # The default number of buckets would give a file of 400 MB.
        overrides = ["-bucket", "1000"] if name in ("skipgram", "cbow") else []
        with open("stdin.txt", encoding="utf-8") as stdin:
            monkeypatch.setattr(sys, "stdin", stdin)
            assert main(arguments + overrides) == 0
        assert any(capsys.readouterr())


def test_serve_example_parses(capsys):
    ((_, arguments),) = parse_examples(read_help(capsys, "serve", "--help"))
    parsed = CommandParser(COMMANDS["serve"].flag_groups).parse_words(arguments[1:])
    assert parsed == (["topic=model.bin"], {"port": 8000})


@pytest.mark.parametrize(
    ("name", "flag", "default"),
    [
        ("supervised", "-loss", "auto / softmax"),
        ("skipgram", "-loss", "ns"),
        ("cbow", "-maxn", "6"),
    ],
)
def test_help_shows_the_default_of_its_own_command(name, flag, default, capsys):
    help_text = " ".join(read_help(capsys, name, "--help").split())
    assert re.search(rf" {flag} [A-Z]+ .*?\[(.*?)\]", help_text)[1] == default


@pytest.mark.parametrize(
    ("name", "flag"), [("supervised", "-cutoff"), ("skipgram", "-patience"), ("quantize", "-dim")]
)
def test_a_flag_that_does_not_apply_is_accepted_but_not_listed(name, flag, capsys):
    assert f" {flag} " not in read_help(capsys, name, "--help")
    parser = CommandParser(COMMANDS[name].flag_groups, COMMANDS[name].ignored_flags)
    assert parser.parse_words([flag, "7", "-output", "m"]) == ([], {"output": "m"})
