"""The documentation's examples run, and its links and generated parts are current."""

import doctest
import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from types import ModuleType

import matplotlib
import numpy as np
import pytest

import gpu_unsup
from docs import reference
from gpu_unsup.cli import app, run
from tests.extras import pl, zarr

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TEXTS = {page.name: page.read_text(encoding="utf-8") for page in PAGES}
SHELLS = ("sh", "console")
PROGRAMS = ("gpu-unsup", "pip", "pytest", "python", "python3")
ROWS = np.random.default_rng(0).normal(size=(1200, 6)) + 6 * np.eye(6)[np.arange(1200) % 3]


def blocks(text):
    """Return the language and the body of each fenced block. Text that starts with an import is Python."""
    found = re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return [("python" if re.match(r"(from \S+ )?import ", body) else kind, body) for kind, body in found]


def commands(script):
    """Return the words of each command of a script, without its environment or its program's folder."""
    lines = re.split(r"\n|&&", re.sub(r"\\\n", "", script))
    bare = (re.sub(r"^\s*([A-Z_]+=\S*\s+)*(\.venv/bin/)?", "", line) for line in lines)
    return [words for line in bare if (words := shlex.split(line, comments=True))]


def shell_examples(text):
    """Return the commands of a page's shell blocks, and then those in its prose."""
    scripts = [body for kind, body in blocks(text) if kind in SHELLS]
    scripts += re.findall(rf"`((?:{'|'.join(PROGRAMS)}) [^`]+)`", text)
    return commands("\n".join(scripts).replace("python -m gpu_unsup", "gpu-unsup"))


HELP = [app.info.help, *(command.callback.__doc__ for command in app.registered_commands)]
EXAMPLES = {name: shell_examples(text) for name, text in TEXTS.items()} | {
    "--help": [words for text in HELP for words in commands(re.split("Examples?:", text)[1])]
}


@pytest.fixture(autouse=True)
def _scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    yield
    __import__("matplotlib.pyplot").pyplot.close("all")


@contextmanager
def gpu_cluster_on_the_cpu(client, names):
    """Stand in for dask-cuda with the local cluster of ``client``, and for CuPy with NumPy."""
    zarr.save_array("rows.zarr", ROWS)
    stand_ins = {"dask_cuda": {"LocalCUDACluster": lambda: client.cluster}, "cupy": {"asarray": np.array}}
    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        for name, parts in stand_ins.items():
            patch.setitem(sys.modules, name, ModuleType(name))
            vars(sys.modules[name]).update(parts)
        # Workers that started in another folder would miss the store, which Zarr reads as zeros.
        client.run(os.chdir, Path.cwd())
        stack.callback(client.run, os.chdir, ROOT)
        stack.callback(lambda: names["client"].close())
        yield
        assert len(np.unique(names["model"].labels_.compute())) == names["model"].n_clusters


@pytest.mark.parametrize("page", TEXTS)
def test_every_block_is_of_a_kind_that_is_checked(page):
    for kind, body in blocks(TEXTS[page]):
        assert kind in ("python", "text", "json", *SHELLS)
        assert kind != "json" or json.loads(body)


@pytest.mark.parametrize("page", [name for name, text in TEXTS.items() if "```python" in text])
def test_a_page_runs_from_top_to_bottom(page, capsys, request):
    """A text block is what the code before it prints, with ``...`` for any part."""
    names = {"__name__": "example"}
    for kind, body in blocks(TEXTS[page]):
        if kind == "python" and "dask_cuda" in body:
            with gpu_cluster_on_the_cpu(request.getfixturevalue("client"), names):
                exec(compile(body, page, "exec"), names)
        elif kind == "python":
            exec(compile(body, page, "exec"), names)
        elif kind == "text":
            printed = capsys.readouterr().out
            assert doctest.OutputChecker().check_output(f"...{body}", printed, doctest.ELLIPSIS), printed
    assert any(getattr(value, "__module__", "").startswith("gpu_unsup") for value in names.values()) or (
        gpu_unsup in names.values()
    )


def make_input(path):
    table = pl.DataFrame(ROWS, list("abcdef"))
    if path.suffix == ".npy":
        np.save(path, ROWS)
    elif path.suffix == ".parquet":
        table.write_parquet(path)
    else:
        table.to_pandas().to_csv(path, index=False)


@pytest.mark.parametrize(
    "page", [name for name in EXAMPLES if any(w[0] == "gpu-unsup" for w in EXAMPLES[name])]
)
def test_the_commands_of_a_page_run_in_order_and_write_what_they_name(page, capsys):
    for name, *words in (words[1:] for words in EXAMPLES[page] if words[0] == "gpu-unsup" and words[1:]):
        files = [Path(word) for word in words if re.fullmatch(r"[\w.]+\.[a-z]+", word)]
        if not files and name in ("cluster", "predict", "pca", "silhouette"):
            # Prose that only mentions a command and its options.
            assert run([name, "--help"]) == 0
            assert set(words) <= set(capsys.readouterr().out.split())
            continue
        named = {Path(b) for a, b in pairwise(words) if a in ("--out", "--model", "--report")}
        for path in files:
            if path in named:
                path.unlink(missing_ok=True)
            elif not path.exists():
                make_input(path)
        status = run([name, *words, "--json", *(["--rows", "1000"] if name == "bench" else [])])
        output = capsys.readouterr()
        assert status == 0, output.err
        written = set(map(Path, json.loads(output.out).get("outputs", {}).values()))
        assert written == named or (name == "demo" and written)
        assert all(path.stat().st_size for path in written)


@cache
def words_of_help(*program):
    text = subprocess.check_output([sys.executable, *program, "--help"], cwd=ROOT, text=True)
    return set(re.findall(r"[\w-]+", text))


OTHERS = {shlex.join(words) for page in EXAMPLES.values() for words in page if words[0] != "gpu-unsup"}


@pytest.mark.parametrize("line", sorted(OTHERS))
def test_a_command_too_long_to_run_names_only_what_exists(line):
    match shlex.split(line):
        case ["pip", "install", *words]:
            project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
            (ours,) = filter(
                None, (re.fullmatch(rf"(?:\.|{project['name']})(?:\[(.*)\])?", w) for w in words)
            )
            assert set(re.findall(r"\w+", ours[1] or "")) <= project["optional-dependencies"].keys()
        case ["pytest", *words]:
            assert {w for w in words if w[0] == "-"} <= words_of_help("-m", "pytest", "tests", "bench")
            paths = [b for a, b in pairwise(["", *words]) if "-" not in (a[:1], b[0])]
            assert all((ROOT / path).exists() for path in paths)
        case ["python" | "python3", "-m", module, *_]:
            assert find_spec(module)
        case ["python", script, *words]:
            assert set(words) <= words_of_help(script)
        case _:
            pytest.fail("nothing checks this kind of command")


@pytest.mark.parametrize("name", reference.public())
def test_a_docstring_has_an_example_that_runs(name):
    thing, runner = reference.public()[name], doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE)
    for test in doctest.DocTestFinder().find(thing, name):
        runner.run(test)
    assert runner.tries > 0
    assert runner.failures == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", TEXTS[page.name])
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_api_reference_is_current():
    assert TEXTS["api.md"] == reference.page(), "run: python -m docs.reference"
