"""The documentation's examples run, its links resolve, and its reference is complete."""

import ast
import importlib
import inspect
import os
import pkgutil
import re
import subprocess
import sys
from annotationlib import Format

import ftrs
import pytest
from ftrs import _options, cli
from ftrs._annotate.summary import Summary
from ftrs._tables.options import TableArguments
from helpers import ROOT, run_examples, run_python

QUICK_STARTS = [ROOT / "README.md", ROOT / "docs/quickstart-zh.md"]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = (ROOT / "docs/reference.md").read_text("utf-8")


def run_shell(script):
    path = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
    environment = os.environ | {"PATH": path, "GOCACHE": os.path.abspath("go-cache")}
    command = ["bash", "-ec", script]
    return subprocess.check_output(command, env=environment, text=True, stderr=subprocess.STDOUT)


def get_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.S)


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if "```python\n" in p.read_text("utf-8") and p not in QUICK_STARTS],
    ids=lambda page: page.name,
)
def test_python_examples_run(page, working_directory):
    assert run_examples(page, "python") > 0


@pytest.mark.parametrize(
    ("page", "expected"), [("reference", "__label__login "), ("tables", "Read 45 rows")]
)
def test_shell_examples_run(page, expected, working_directory):
    (script,) = get_code_blocks(ROOT / f"docs/{page}.md", "sh")
    output = run_shell(script)
    assert expected in output and "macro average" in output


@pytest.mark.parametrize("page", QUICK_STARTS, ids=lambda page: page.name)
def test_quick_start_examples_run(page, working_directory, tmp_path):
    # A subprocess keeps alias_as_fasttext from replacing fasttext in the other tests.
    result = run_python("\n".join(get_code_blocks(page, "python")))
    assert result.returncode == 0, result.stderr
    assert "_probability" in (tmp_path / "routed.csv").read_text("utf-8")
    (script,) = [block for block in get_code_blocks(page, "sh") if "ftrs annotate" in block]
    run_shell(script)
    partitions = {path.parent.name for path in tmp_path.glob("kept/*/*.jsonl")}
    assert partitions == set(re.findall(r"`kept/(lang=\w+)/`", page.read_text("utf-8"))) != set()


def test_chinese_quick_start_has_the_commands_and_calls_of_the_readme():
    readme, chinese = (
        (
            get_code_blocks(page, "sh")[0],
            [re.findall(r"^ftrs (\S+)", block, re.M) for block in get_code_blocks(page, "sh")],
            [re.findall(r"\.(\w+)\(", block) for block in get_code_blocks(page, "python")],
        )
        for page in QUICK_STARTS
    )
    assert chinese == readme


def test_readme_links_to_every_page():
    linked = set(re.findall(r"\]\(docs/([\w-]+\.md)\)", (ROOT / "README.md").read_text("utf-8")))
    assert linked == {page.name for page in (ROOT / "docs").glob("*.md")}


def test_quickstart_prints_the_expected_labels(working_directory):
    output = run_python("import runpy; runpy.run_path('examples/quickstart.py')").stdout
    assert [line.split()[0] for line in output.splitlines()] == [
        "billing",
        "delivery",
        "login",
        "Saved",
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_and_anchors_exist(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.M)
            slugs = [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]
            assert anchor in slugs, f"{target}#{anchor}"


def test_pages_that_the_source_code_names_exist():
    paths = [
        path
        for pattern in ("src/**/*.rs", "python/**/*.py", "benchmarks/*.py", "tests/*.py")
        for path in ROOT.glob(pattern)
    ]
    names = {x for path in paths for x in re.findall(r"docs/[\w-]+\.md", path.read_text("utf-8"))}
    assert names and [name for name in names if not (ROOT / name).exists()] == []


def get_code_spans(text):
    return set(re.findall(r"`([^`\n]+)`", text))


def get_documented_names(text):
    """Return the name or the flag that starts each code span of `text`."""
    return {re.split(r"[ (]", span)[0] for span in get_code_spans(text)}


def format_signature(name, function):
    """Return a call's signature as the reference writes it, without `self` and annotations."""
    parameters = inspect.signature(function).parameters.values()
    untyped = [x.replace(annotation=x.empty) for x in parameters if x.name != "self"]
    return f"{name}{inspect.Signature(untyped)}".replace("'", '"')


def get_public_members(instance):
    """Return the attributes and methods that ftrs defines on `instance`, by name."""
    members = dict.fromkeys(getattr(instance, "__dict__", ()))
    for cls in reversed(type(instance).__mro__):
        if cls.__module__.startswith("ftrs"):
            members |= dict.fromkeys(inspect.get_annotations(cls, format=Format.STRING))
            members |= vars(cls)
    return {name: member for name, member in members.items() if not name.startswith("_")}


def find_undocumented(members, text):
    """Return the names in `members`, or for functions the signatures, that `text` lacks."""
    expected = {
        format_signature(name, x) if callable(x) and inspect.isroutine(x) else name
        for name, x in members.items()
    }
    return expected - get_code_spans(text)


def get_reference_row(name):
    (row,) = re.findall(rf"^\| `(?:\w+\.)?{name}` \|.*", REFERENCE, re.M)
    return row


@pytest.fixture(scope="module")
def model():
    return ftrs.train_supervised(ROOT / "examples/tickets.txt", thread=1, verbose=0)


class TestReference:
    def test_has_every_top_level_name(self):
        assert not find_undocumented({x: getattr(ftrs, x) for x in ftrs.__all__}, REFERENCE)

    @pytest.mark.parametrize(
        "name", [x.name for x in pkgutil.iter_modules(ftrs.__path__) if not x.name.startswith("_")]
    )
    def test_has_every_name_of_a_public_module(self, name):
        # The source is parsed, since ftrs.ray and ftrs.spark need optional dependencies.
        nodes = ast.parse((ROOT / f"python/ftrs/{name}.py").read_text("utf-8")).body
        definitions = {x.name: x for x in nodes if isinstance(x, ast.FunctionDef | ast.ClassDef)}
        exports = {x for x in definitions if not x.startswith("_")}
        for node in nodes:
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
                exports = set(ast.literal_eval(node.value))
        if name in ("errors", "FastText"):
            assert exports <= get_documented_names(REFERENCE)
            return
        expected = set()
        for export in exports:
            signature = ""
            if isinstance(function := definitions.get(export), ast.FunctionDef):
                for node in ast.walk(function.args):
                    if isinstance(node, ast.arg):
                        node.annotation = None
                signature = f"({ast.unparse(function.args)})".replace("'", '"')
            expected.add(f"{name}.{export}{signature}")
        assert expected and not expected - get_code_spans(REFERENCE)

    def test_has_every_member_of_a_model(self, model):
        members = get_public_members(model)
        assert {"predict", "labels", "history"} <= members.keys()
        assert not find_undocumented(members, REFERENCE) - _options.OPTION_ALIASES.keys()

    def test_has_every_member_of_each_result_in_its_row(self, model):
        path, text = ROOT / "examples/tickets.txt", "My parcel is late"
        explanation, spans = model.explain(text), model.predict_spans(text)
        results = [model.evaluate(path), model.get_meter(path), Summary(), explanation, spans]
        records = [getattr(ftrs.report, x) for x in ftrs.report.__all__ if x != "Report"]
        results += [record._make(record._fields) for record in records]
        for result in (*results, explanation.words[0], explanation.parts[0], spans[0]):
            members, row = get_public_members(result), get_reference_row(type(result).__name__)
            assert members and not find_undocumented(members, row)

    @pytest.mark.parametrize("name", ["FastTextClassifier", "FastTextVectorizer"])
    def test_has_every_member_of_each_estimator_in_its_row(self, name):
        estimator = getattr(ftrs.sklearn, name)(thread=1).fit(["a b", "c d"], ["x", "y"])
        # scikit-learn generates the set_*_request methods.
        members = {k: x for k, x in get_public_members(estimator).items() if "_request" not in k}
        assert not find_undocumented(members, get_reference_row(name))

    def test_has_every_option(self):
        options = {*_options.SUPERVISED_NAMES, *TableArguments.__annotations__}
        assert not options - get_documented_names(REFERENCE)

    @pytest.mark.parametrize("command", cli.COMMANDS)
    def test_has_every_command_and_flag(self, command, capsys):
        assert cli.main([command, "--help"]) == 0
        flags = set(re.findall(r"^  (--?[a-z][\w-]*)", capsys.readouterr().out, re.M))
        assert flags and not {command, *flags} - get_documented_names(REFERENCE)


def test_every_signature_can_be_inspected():
    """Annotations must not evaluate names that are imported only under TYPE_CHECKING."""
    functions = []
    excluded = ("ftrs.__main__", "ftrs.ray", "ftrs._annotate.ray_executor", "ftrs.spark")
    for module in pkgutil.walk_packages(ftrs.__path__, "ftrs."):
        if module.name not in excluded:
            members = vars(importlib.import_module(module.name)).values()
            defined = [x for x in members if getattr(x, "__module__", None) == module.name]
            defined += [x for cls in defined if inspect.isclass(cls) for x in vars(cls).values()]
            functions += filter(inspect.isfunction, defined)
    assert len([inspect.signature(function) for function in functions]) > 300
