"""The commands, as a user runs them, against pandas and scikit-learn."""

import base64
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from gpu_unsup import PCA, KMeans, load, save
from gpu_unsup._data import local
from gpu_unsup.cli import jobs, run
from gpu_unsup.io import blocks
from gpu_unsup.io.pipeline import TablePipeline, column_scales
from tests.memory import traced

GROUPS = np.repeat([0, 1, 2], [30, 20, 10])
GAPS = [3, 41]


@pytest.fixture(autouse=True)
def frame(tmp_path, monkeypatch):
    """Three groups that only scaling brings out, with two incomplete rows, saved as t.csv."""
    monkeypatch.chdir(tmp_path)
    values = (np.eye(3)[GROUPS] + 0.03 * np.random.default_rng(0).normal(size=(60, 3))) * [1, 1000, 0.01] + 5
    values[GAPS, 1] = np.nan
    table = pd.DataFrame(values, columns=["a", "b", "c"]).assign(
        code=[f"{at:03}" for at in range(60)], note="x"
    )
    table.to_csv("t.csv", index=False)
    return table


@pytest.fixture
def command(capsys):
    def summary_of(line, *more):
        status = run([*line.split(), *more, "--json"])
        output = capsys.readouterr()
        assert (status, output.err) == (0, "")
        return json.loads(output.out)

    return summary_of


def standardised(frame):
    complete = frame[["a", "b", "c"]].dropna()
    return (complete - complete.mean()) / complete.std()


def expected_labels():
    return np.where(np.isin(np.arange(60), GAPS), np.nan, GROUPS)


@pytest.mark.parametrize("method", ["kmeans", "ward"])
def test_the_whole_pipeline_labels_each_row_and_predicts_by_name(command, frame, method):
    summary = command(f"cluster t.csv --scale --pca 0.9 --k 2:5 --method {method} --out o.csv --model m.npz")
    assert (summary["clusters"]["sizes"], summary["pca"]["components"]) == ([29, 19, 10], 2)
    assert summary["rows"] == {"total": 60, "used": 58, "incomplete": 2, "missing_by_column": {"b": 2}}
    assert summary["columns"] == {
        "used": ["a", "b", "c"],
        "left_out": {"code": "a row number", "note": "text"},
    }
    lines = [line.rpartition(",")[0] for line in Path("o.csv").read_text().splitlines()]
    assert lines == Path("t.csv").read_text().splitlines()
    np.testing.assert_array_equal(pd.read_csv("o.csv").cluster, expected_labels())

    frame.iloc[::-1, ::-1].rename(columns={"a": "A"}).assign(extra=1.5).to_csv(
        "new.csv", sep=";", decimal=","
    )
    command("predict m.npz new.csv --out o.csv")
    np.testing.assert_array_equal(pd.read_csv("o.csv", sep=";").cluster, expected_labels()[::-1])


def test_each_device_gives_the_labels(command, device):
    assert command(f"cluster t.csv --scale --k 3 --out o.npy --device {device}")["device"].startswith(device)
    np.testing.assert_array_equal(np.load("o.npy"), np.nan_to_num(expected_labels(), nan=-1))


def test_each_command_names_the_device_that_ran(command, device):
    command("cluster t.csv --k 3 --out o.csv --model m.npz --device cpu")
    for line in ("predict m.npz t.csv", "silhouette o.csv"):
        assert command(f"{line} --device {device}")["device"] == {"cpu": "cpu", "cuda": "cuda:0"}[device]
        assert command(line)["device"] == "cpu"


def test_an_array_that_fits_is_scaled_once(command, monkeypatch):
    np.save("x.npy", np.random.default_rng(0).normal(size=(500, 4)))
    counts, standardise = [], TablePipeline._standardise
    monkeypatch.setattr(
        TablePipeline, "_standardise", lambda p, X: counts.append(len(X)) or standardise(p, X)
    )
    command("cluster x.npy --scale --k 5")
    assert 500 <= sum(counts) < 1000


def test_whole_numbers_are_worked_on_in_float64(command):
    X = np.random.default_rng(0).integers(-32768, 32768, (50, 3))
    pd.DataFrame(X, columns=["a", "b", "Cluster"]).to_csv("t.csv", index=False)
    command("pca t.csv --scale --out s.parquet --report r.html")
    U, s, _ = np.linalg.svd((X - X.mean(axis=0))[:, :2] / X.std(axis=0, ddof=1)[:2], full_matrices=False)
    np.testing.assert_allclose(pd.read_parquet("s.parquet")[["PC1", "PC2"]].abs(), np.abs(U * s), rtol=1e-9)


@pytest.mark.parametrize("line", ["cluster t.csv --k 2", "silhouette t.csv --labels n"])
def test_a_row_with_no_direction_is_named_by_its_place_in_the_file(capsys, line):
    Path("t.csv").write_text("n,a,b\np,1,2\nq,,\np,0,0\nq,3,1\nq,7,1\n")
    assert run([*line.split(), "--metric", "cosine"]) == 1
    assert "In t.csv, row 3 (line 4) is all zeros" in capsys.readouterr().err


def test_pca_writes_the_scores_of_the_svd(command, frame):
    frame.to_parquet("t.parquet")
    summary = command("pca t.parquet --scale --components 2 --out s.parquet --model m.npz --report r.html")
    U, s, _ = np.linalg.svd(standardised(frame), full_matrices=False)
    scores = pd.read_parquet("s.parquet")
    pd.testing.assert_frame_equal(scores[frame.columns], frame)
    np.testing.assert_allclose(scores[["PC1", "PC2"]].drop(GAPS).abs(), np.abs(U * s)[:, :2], atol=1e-9)
    np.testing.assert_allclose(summary["pca"]["variance_shares"], (s**2 / (s**2).sum())[:2])
    assert Path("r.html").read_text(encoding="utf-8").count("<img") == 2
    command("predict m.npz t.csv --out s.csv")
    np.testing.assert_allclose(pd.read_csv("s.csv").PC2, scores.PC2)


@pytest.mark.parametrize("names", [["2", "10", "7"], ["EU", "NA", "none"]])
def test_silhouette_matches_scikit_learn(command, frame, names):
    frame.assign(group=np.where(np.arange(60) == 7, "", np.array(names)[GROUPS])).to_csv("t.csv", index=False)
    score = command("silhouette t.csv --labels group --scale")["silhouette"]
    rows = standardised(frame.drop(7))
    assert score["mean"] == pytest.approx(metrics.silhouette_score(rows, GROUPS[rows.index]))
    assert {group["label"]: group["rows"] for group in score["groups"]} == dict(
        zip(names, [28, 19, 10], strict=True)
    )
    assert command("silhouette t.csv --labels group --sample 20")["silhouette"]["rows"] == 20


def test_predict_takes_estimators_saved_from_python(command, frame):
    rows = frame[["c", "a"]]
    save(model := KMeans(2, random_state=0).fit(rows), "m.npz")
    command("predict m.npz t.csv --out o.npy")
    np.testing.assert_array_equal(np.load("o.npy"), model.labels_)
    save(model := PCA(1).fit(rows.to_numpy()), "m.npz")
    np.save("x.npy", rows)
    command("predict m.npz x.npy --out o.npy")
    np.testing.assert_allclose(np.load("o.npy"), model.transform(rows.to_numpy()))


def test_a_model_matches_a_frame_whose_names_were_tidied(command, frame):
    frame = frame.dropna().rename(columns={"a": " two  words"})
    frame.to_csv("t.csv")
    command("cluster t.csv --scale --k 3 --model m.npz")
    assert load("m.npz").predict(frame).tolist() == np.delete(GROUPS, GAPS).tolist()


def test_predict_refuses_a_pca_with_no_components_yet(capsys, frame):
    save(PCA(2).partial_fit(frame[["a", "c"]][:1]), "m.npz")
    assert run(["predict", "m.npz", "t.csv"]) == 1
    assert "holds no fitted" in capsys.readouterr().err


@pytest.mark.parametrize("unit", [1e200, 1e-200])
def test_deviations_are_reported_at_any_size(command, unit):
    np.save("x.npy", np.array([[-1, 0], [0, 0], [1, 0]]) * unit)
    assert command("pca x.npy --components 1")["pca"]["standard_deviations"][0] / unit == pytest.approx(1)


def test_earlier_labels_are_never_a_feature(command):
    command("cluster t.csv --k 3 --out o.csv")
    summary = command("cluster o.csv --k 2 --out p.csv --label-column again --exclude a")
    assert summary["columns"]["used"] == ["b", "c"]
    assert command("cluster t.csv --k 2 --columns c,1")["columns"]["used"] == ["c", "a"]


@pytest.mark.parametrize("options", ["", "--scale", "--scale --pca 2 --exclude 3"])
def test_an_array_too_large_to_hold_is_never_copied_whole(command, monkeypatch, options):
    monkeypatch.setattr(blocks, "free_host_memory", lambda: 10**8)
    monkeypatch.setattr(local, "BLOCK_BYTES", 1 << 19)
    groups = (np.arange(400_000) % 3 == 0).astype(int)
    X = np.random.default_rng(0).normal(size=(400_000, 32)) + 5 * groups[:, None]
    X[17, 5], groups[17] = np.nan, -1
    np.save("x.npy", X)
    _, peak = traced(command, f"cluster x.npy --k 2 --out o.npy {options}")
    assert peak < X.nbytes / 2
    np.testing.assert_array_equal(np.load("o.npy"), groups)


@pytest.mark.parametrize(
    ("dtype", "offset", "unit"), [("f4", 1e6, 1), ("f8", 0, 1e200), ("f8", 0, 1e-200), ("u1", 9, 1)]
)
def test_scaling_is_right_at_any_offset_and_size(dtype, offset, unit):
    plain = np.c_[np.random.default_rng(0).integers(0, 9, 500), np.ones(500)]
    X = (plain * unit + offset).astype(dtype)
    scaled = TablePipeline(["a", "b"], *column_scales(X)).transform(X)
    np.testing.assert_allclose(scaled, (plain - plain.mean(axis=0)) / [plain[:, 0].std(ddof=1), 1], atol=1e-6)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("cluster absent.csv", "no file absent.csv"),
        ("cluster .", "folder"),
        ("cluster t.csv --columns a,zz", "no column 'zz'"),
        ("cluster t.csv --exclude notes", "Did you mean 'note'"),
        ("cluster t.csv --columns note", "'note'.*not a number"),
        ("cluster t.csv --out t.csv", "would overwrite an input"),
        ("cluster t.csv --out o.csv --report ./o.csv", "would overwrite --out"),
        ("cluster t.csv --out o.csv --label-column a", "already has a column 'a'.*--label-column"),
        ("cluster t.csv --out o.csv --label-column=", "needs a name"),
        ("cluster t.csv --skip 99", "empty after the 99 line"),
        ("cluster t.csv --model no/m.npz", "no folder no"),
        ("cluster t.csv --out .", "folder or a device"),
        ("cluster t.csv --out o.xlsx", "not a supported table"),
        ("cluster t.csv --k 5:2", "--k must be"),
        ("cluster t.csv --k 0", "--k must be"),
        ("cluster t.csv --k 59", "only 58"),
        ("cluster t.csv --pca 1.5", "--pca must be"),
        ("cluster t.csv --pca 4", "at most 3"),
        ("cluster t.csv --method best", "--method must be"),
        ("cluster t.csv --device tpu", "device must be"),
        ("cluster t.csv --encoding klingon", "not a known"),
        ("predict t.csv t.csv", "not a model file"),
        ("silhouette t.csv", "no column 'cluster'"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(capsys, line, message):
    before = Path("t.csv").read_bytes()
    assert run(line.split()) == 1
    output = capsys.readouterr()
    assert re.fullmatch(f"gpu-unsup: .*{message}.*\n", output.err)
    assert (output.out, list(Path().iterdir()), Path("t.csv").read_bytes()) == ("", [Path("t.csv")], before)


def test_ctrl_c_leaves_earlier_outputs_and_no_partial_file(monkeypatch):
    def interrupted(model, file):
        file.write(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr(jobs, "write_model", interrupted)
    Path("o.csv").write_text("earlier")
    assert run(["cluster", "t.csv", "--k", "2", "--out", "o.csv", "--model", "m.npz"]) == 130
    assert (sorted(map(str, Path().iterdir())), Path("o.csv").read_text()) == (["o.csv", "t.csv"], "earlier")


def test_names_stay_text_in_the_terminal_the_page_and_the_plots(capsys, frame):
    names = {"a": "<script>x</script>", "b": r"$\nope$ 身長", "c": "[/bold]:smile:\x1b[31m"}
    frame.rename(columns=names).to_csv("t.csv", index=False)
    line = "cluster t.csv --scale --pca 2 --k 2:4 --method ward --report r.html"
    assert run(line.split()) == 0
    assert r"<script>x</script>, $\nope$ 身長, [/bold]:smile:\x1b[31m" in capsys.readouterr().out
    page = Path("r.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    pictures = [base64.b64decode(source.partition(",")[2]) for source in re.findall(r'src="([^"]*)"', page)]
    texts = [text for picture in pictures for text in ElementTree.fromstring(picture).itertext()]
    assert (len(pictures), texts.count(names["a"]), texts.count(names["b"])) == (8, 2, 2)
    assert f"<td>{frame.dropna().b.mean():.0f}</td>" in page


@pytest.mark.parametrize(
    "options", ["--k 1", "--k 3 --columns a", "--k 3 --columns a,b", "--k 58 --method single"]
)
def test_the_report_takes_edge_cases(command, options):
    command(f"cluster t.csv --report r.html {options}")
    assert "was given" in Path("r.html").read_text(encoding="utf-8")


def test_the_demo_finds_the_digits(command):
    outputs = command("demo")["outputs"]
    table = pd.read_csv(outputs["out"])
    assert metrics.adjusted_rand_score(table.digit, table.cluster) > 0.55
    assert load(outputs["model"]).predict(table).tolist() == table.cluster.tolist()
    assert Path(outputs["report"]).is_file()


def test_bench_and_info_print_their_tables(capsys):
    assert run(["bench", "--rows", "1000"]) == run(["info"]) == 0
    output = capsys.readouterr().out
    assert len(re.findall(r" cpu .*\dx\n", output)) == 4
    assert re.search(r"cpu +available", output)


def test_help_has_examples_and_imports_nothing_heavy():
    line = [sys.executable, "-X", "importtime", "-m", "gpu_unsup", "cluster", "--help"]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    assert "gpu-unsup cluster data.csv" in done.stdout
    assert not re.search("numpy|pyarrow|sklearn", done.stderr)


def test_a_process_of_its_own_runs_every_part_under_an_ascii_locale(frame):
    frame.rename(columns={"a": "é"}).to_csv("t.csv", index=False)
    line = "cluster t.csv --scale --pca 2 --k 2:4 --out o.parquet --model m.npz --report r.html"
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = subprocess.run(
        [sys.executable, "-m", "gpu_unsup", *line.split()], capture_output=True, env=ascii_only
    )
    assert done.returncode == 0, done.stderr
    np.testing.assert_array_equal(pd.read_parquet("o.parquet").cluster, expected_labels())


def test_a_deferred_module_loads_when_it_is_used():
    script = (
        "import sys; from gpu_unsup.cli.startup import prepare_process; prepare_process(); "
        "import scipy.stats; "
        "print('scipy.stats.distributions' in sys.modules); from scipy.stats import norm; print(norm.cdf(0))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["False", "0.5"]


def test_a_warning_becomes_a_note(command):
    Path("t.csv").write_text("x\n1\n1\n1\n5\n")
    assert any("distinct" in note for note in command("cluster t.csv --k 3")["notes"])


def test_predict_takes_an_array_as_wide_as_the_first(command, capsys, frame):
    np.save("x.npy", frame[["a", "b", "c"]])
    np.save("wider.npy", frame[["a", "b", "c", "c"]])
    command("cluster x.npy --scale --k 3 --exclude 3 --model m.npz")
    command("predict m.npz x.npy --out o.csv")
    np.testing.assert_array_equal(pd.read_csv("o.csv").cluster, expected_labels())
    assert run(["predict", "m.npz", "wider.npy"]) == 1
    assert "has 4 columns" in capsys.readouterr().err
