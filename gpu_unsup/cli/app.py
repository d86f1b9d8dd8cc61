"""The commands and their help. Each hands its options to a job, and prints the job's summary."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from gpu_unsup.cli import options as o
from gpu_unsup.cli.options import Outputs, Recipe, Source, parse_components, parse_ks, parse_text

app = Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    help="""Fast, exact clustering and PCA of tables, on the GPU or the CPU.

    \b
    Examples:
      gpu-unsup demo
      gpu-unsup cluster data.csv --scale --k 2:10 --out labelled.csv --report report.html
    """,
)


def _run(job: str, as_json: bool, *arguments: Any) -> None:
    from gpu_unsup.cli import jobs, terminal

    terminal.show(terminal.noting_warnings(getattr(jobs, job), *arguments), as_json)


@app.command()
def cluster(
    file: o.File,
    k: Annotated[
        str,
        Option("--k", "-k", metavar="K", help="A count, or counts to choose from: 2:10, 5:50:5 or 4,8,16."),
    ] = "2:10",
    method: Annotated[
        str,
        Option(metavar="NAME", help="kmeans, ward, average, complete, single, weighted, centroid or median."),
    ] = "kmeans",
    scale: o.Scale = False,
    pca: o.Pca = None,
    metric: o.Metric = "euclidean",
    seed: o.Seed = 0,
    out: o.Out = None,
    label_column: o.LabelColumn = "cluster",
    model: o.Model = None,
    report: o.Report = None,
    columns: o.Columns = None,
    exclude: o.Exclude = None,
    device: o.Device = "auto",
    as_json: o.Json = False,
    encoding: o.Encoding = "utf-8",
    separator: o.Separator = None,
    decimal: o.Decimal = None,
    header: o.Header = None,
    skip: o.Skip = None,
) -> None:
    """Cluster the rows of a table, and label them.

    \b
    Examples:
      gpu-unsup cluster data.csv --scale --k 8 --out labelled.csv
      gpu-unsup cluster vectors.npy --k 1000 --metric cosine --out labels.npy
      gpu-unsup cluster flights.csv.gz --scale --pca 0.9 --k 2:10 --method ward \\
          --out labelled.csv --model model.npz --report report.html
    """
    source = Source(file, columns, exclude, parse_text(encoding, separator, decimal, header, skip))
    recipe = Recipe(scale, parse_components(pca, "--pca"), parse_ks(k), method, metric, seed, device)
    _run("cluster", as_json, source, recipe, Outputs(out, model, report, label_column))


@app.command()
def predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="A file from --model or from gpu_unsup.save.")],
    file: o.File,
    out: o.Out = None,
    label_column: o.LabelColumn = "cluster",
    device: o.Device = "auto",
    as_json: o.Json = False,
    encoding: o.Encoding = "utf-8",
    separator: o.Separator = None,
    decimal: o.Decimal = None,
    header: o.Header = None,
    skip: o.Skip = None,
) -> None:
    """Apply a saved model to new rows. Columns are matched by name.

    \b
    Example:
      gpu-unsup predict model.npz new.csv --out new_labelled.csv
    """
    source = Source(file, None, None, parse_text(encoding, separator, decimal, header, skip))
    _run("predict", as_json, model, source, device, Outputs(out, label_column=label_column))


@app.command()
def pca(
    file: o.File,
    components: Annotated[
        str | None, Option(metavar="N|SHARE", help="Keep N, or enough for a SHARE of variance. Default: all.")
    ] = None,
    scale: o.Scale = False,
    out: o.Out = None,
    model: o.Model = None,
    report: o.Report = None,
    columns: o.Columns = None,
    exclude: o.Exclude = None,
    device: o.Device = "auto",
    as_json: o.Json = False,
    encoding: o.Encoding = "utf-8",
    separator: o.Separator = None,
    decimal: o.Decimal = None,
    header: o.Header = None,
    skip: o.Skip = None,
) -> None:
    """Find a table's principal components, and each row's scores.

    \b
    Example:
      gpu-unsup pca table.parquet --scale --components 5 --out scores.parquet --report report.html
    """
    source = Source(file, columns, exclude, parse_text(encoding, separator, decimal, header, skip))
    recipe = Recipe(scale, parse_components(components, "--components"), device=device)
    _run("pca", as_json, source, recipe, Outputs(out, model, report))


@app.command()
def silhouette(
    file: o.File,
    labels: Annotated[str, Option(metavar="NAME", help="The column that holds the labels.")] = "cluster",
    scale: o.Scale = False,
    pca: o.Pca = None,
    metric: o.Metric = "euclidean",
    sample: Annotated[
        int | None, Option(min=3, metavar="N", help="Use only N random rows. Default: all.")
    ] = None,
    seed: o.Seed = 0,
    columns: o.Columns = None,
    exclude: o.Exclude = None,
    device: o.Device = "auto",
    as_json: o.Json = False,
    encoding: o.Encoding = "utf-8",
    separator: o.Separator = None,
    decimal: o.Decimal = None,
    header: o.Header = None,
    skip: o.Skip = None,
) -> None:
    """Score how well labelled groups stand apart, from -1 to 1.

    Pass the same --scale and --pca that made the labels.

    \b
    Example:
      gpu-unsup silhouette labelled.csv --labels cluster --scale
    """
    source = Source(file, columns, exclude, parse_text(encoding, separator, decimal, header, skip))
    recipe = Recipe(scale, parse_components(pca, "--pca"), metric=metric, seed=seed, device=device)
    _run("silhouette", as_json, source, recipe, labels, sample)


@app.command()
def demo(
    folder: Annotated[Path, Option(metavar="DIR", help="Where the files go.")] = Path("gpu-unsup-demo"),
    device: o.Device = "auto",
    as_json: o.Json = False,
) -> None:
    """Cluster 1,797 handwritten digits, and write a report.

    The digits come with scikit-learn, so nothing is downloaded.

    \b
    Example:
      gpu-unsup demo
    """
    _run("demo", as_json, folder, device)


@app.command()
def bench(
    rows: Annotated[
        int, Option(min=1000, metavar="N", help="The rows of the k-means and PCA jobs.")
    ] = 500_000,
    device: o.Device = "auto",
    as_json: o.Json = False,
) -> None:
    """Time this package beside scikit-learn, on this machine.

    \b
    Example:
      gpu-unsup bench --device cpu
    """
    from gpu_unsup.cli import terminal, timing

    terminal.show(timing.race(rows, device), as_json)


@app.command()
def info(as_json: o.Json = False) -> None:
    """Show the backends, and why any is unavailable.

    \b
    Example:
      gpu-unsup info
    """
    from importlib.metadata import version

    from gpu_unsup import devices
    from gpu_unsup.cli import terminal

    found = {name: device._asdict() for name, device in devices().items()}
    terminal.show({"version": version("gpu-unsup"), "devices": found}, as_json)
