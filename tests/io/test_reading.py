"""Every way of saving one table gives the same numbers, or an error that names the cause."""

import csv
import decimal
import gzip
import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_unsup.io import delimited, writing
from gpu_unsup.io.features import read_features
from gpu_unsup.io.formats import open_table
from gpu_unsup.io.table import TextOptions
from gpu_unsup.io.writing import write_table

HEADER = ["name", "height", "change", "income", "zip"]
ROWS = [
    ["Müller, Anna", "1.62", "55.5", "1250.5", "00701"],
    ['Bob "B" O\'Neil', "1.85", "90", "23100", "10001"],
    ["Chloé", "1.7", "-68.25", "980.75", "02134"],
    ["Dan", "", "101.5", "1045000.25", "94110"],
    ["Eve; Fay", "1.55", "48.125", "15000", "00501"],
]
NUMBERS = [[1.62, 55.5, 1250.5], [1.85, 90, 23100], [1.7, -68.25, 980.75], [1.55, 48.125, 15000]]


def saved(rows=ROWS, header=HEADER, number=str, **dialect):
    text = io.StringIO()
    body = [[row[0], *(cell and number(cell) for cell in row[1:4]), *row[4:]] for row in rows]
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows([header, *body])
    return text.getvalue()


def grouped(thousands, mark):
    return lambda cell: f"{float(cell):,}".translate({ord(","): thousands, ord("."): mark})


def read(path, content=None, **options):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    table = open_table(path, TextOptions(**options))
    features = read_features(table, None, {}, lambda n: None)
    features.X = np.asarray(features.X)
    return table, features


def labelled(table, features, name="out.csv"):
    file = io.BytesIO()
    write_table(file, table.path.with_name(name), table, features, ["cluster"], np.arange(len(features.X)))
    return file.getvalue()


CLEAN = saved()
FORMS = {
    "clean": CLEAN,
    "semicolons": saved(delimiter=";"),
    "tabs": saved(delimiter="\t"),
    "bars": saved(delimiter="|"),
    "all quoted": saved(quoting=csv.QUOTE_ALL),
    "space after separator": saved(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "decimal commas": saved(delimiter=";", number=grouped("", ",")),
    "quoted decimal commas": saved(number=grouped("", ",")),
    "thousands commas": saved(number=grouped(",", ".")),
    "thousands points": saved(delimiter=";", number=grouped(".", ",")),
    "thousands spaces": saved(delimiter=";", number=grouped("\u00a0", ",")),
    "exponents": saved(number=lambda cell: f"{float(cell):.9E}"),
    "padded numbers": saved(number=" {} ".format),
    "currency": saved(number="${}".format),
    "minus sign": CLEAN.replace("-68.25", "−68.25"),
    "brackets": CLEAN.replace("-68.25", "(68.25)"),
    "trailing minus": CLEAN.replace("-68.25", "68.25-"),
    "byte order mark": "\ufeff" + saved(quoting=csv.QUOTE_ALL),
    "windows line ends": saved(lineterminator="\r\n"),
    "mac line ends": saved(lineterminator="\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("Dan", "\n  \n,,,,\nDan") + ",,,,\n\n",
    "title": "Staff, 2024\n\n" + CLEAN,
    "padded title": "Staff,,,,\nRows,5,,,\n,,,,\n" + CLEAN,
    "comments": "# made by hand\n# in 2024\n" + CLEAN,
    "group names": ",Body,Body,Money,\n" + CLEAN,
    "sep line": "sep=;\n" + saved(delimiter=";"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "padded names": saved(header=[f"{name} " for name in HEADER]),
    "line break in a cell": CLEAN.replace("Müller, Anna", "Müller,\r\n\nAnna"),
    "long preamble": "# a comment\n" * 300 + CLEAN,
    "separator after the rows only": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "lakhs": CLEAN.replace("1045000.25", '"10,45,000.25"'),
    "bare quote": CLEAN.replace("Dan", 'Dan 5" tall'),
    "serial dates": saved([[*row, str(45000 + 7 * at)] for at, row in enumerate(ROWS)], [*HEADER, "date"]),
} | {
    f"marker {word}": CLEAN.replace("Dan,", f"Dan,{word}")
    for word in ("n/a", "NA", " N/a", "NaN", "#N/A", "-")
}


@pytest.mark.parametrize("form", FORMS)
def test_a_form_reads_as_the_clean_file_and_its_output_does_too(tmp_path, form):
    table, features = read(tmp_path / "t.csv", FORMS[form])
    assert features.names == ["height", "change", "income"]
    assert features.X.tolist() == NUMBERS
    assert features.complete.tolist() == [True, True, True, False, True]
    assert features.left_out.items() >= {"name": "text", "zip": "codes with leading zeros"}.items()
    again, _ = read(tmp_path / "again.csv", labelled(table, features))
    assert (again.layout.skip, again.separator, again.names) == (
        0,
        table.separator,
        [*table.names, "cluster"],
    )
    *cells, labels = next(again.batches(range(len(again.names)), verbatim=True))
    assert cells == next(table.batches(range(len(table.names)), verbatim=True))
    assert labels.to_pylist() == ["0", "1", "2", None, "3"]


@pytest.mark.parametrize(
    ("name", "encoding"), [("t.CSV.GZ", "utf-8"), ("t.tsv.gz", "utf-16"), ("t.csv.gz", "cp1252")]
)
def test_compression_and_encoding_carry_over_to_the_output(tmp_path, name, encoding):
    text = saved(delimiter="\t", lineterminator="\r\n")
    table, features = read(tmp_path / name, gzip.compress(text.encode(encoding)), encoding=encoding)
    assert features.X.tolist() == NUMBERS
    labels = ["cluster", "0", "1", "2", "", "3"]
    expected = "".join(f"{line}\t{label}\r\n" for line, label in zip(text.splitlines(), labels, strict=True))
    assert gzip.decompress(labelled(table, features, name)).decode(encoding) == expected


@pytest.mark.parametrize(
    ("text", "options", "names", "first_row"),
    [
        ("1.5,2\n3.5,7\n", {}, ["column 1", "column 2"], [1.5, 2]),
        ("1,2,3\n4,5,7\n9,1,2\n", {}, ["column 1", "column 2", "column 3"], [1, 2, 3]),
        ("1.5 2\n3.5 7\n", {}, ["column 1", "column 2"], [1.5, 2]),
        ("1,5;2,5\n3,5;7,5\n", {}, ["column 1", "column 2"], [1.5, 2.5]),
        ("5.1,a\n4.9,a\n6.0,b\n", {}, ["column 1"], [5.1]),
        ("0,1\n0.5,2.5\n1.5,7.5\n", {}, ["0", "1"], [0.5, 2.5]),
        ("land,1990,2000\nA,5,7\nB,9,2\n", {}, ["1990", "2000"], [5, 7]),
        ("x,7,3\nA,5,7\nB,9,2\n", {"header": True}, ["7", "3"], [5, 7]),
        ("x,y\n16777217,1e300\n5,2\n", {}, ["x", "y"], [16777217, 1e300]),
        ("x\n1.5\n2.5\n", {}, ["x"], [1.5]),
        ("x\n1,5\n2,5\n", {"separator": ";"}, ["x"], [1.5]),
        ("x,x\n1,5\n7,2\n", {}, ["x (column 1)", "x (column 2)"], [1, 5]),
        ("x,tags\n1,1;2;3;4\n7,5;6;7;8\n", {}, ["x"], [1]),
        ("x;y\n1.234;2,5\n5.678;3,5\n", {}, ["x", "y"], [1234, 2.5]),
        ("x,y\n1.234,2\n5.678,9\n", {}, ["x", "y"], [1.234, 2]),
        ("x;y\n1,234;2\n5,678;9\n", {"decimal": ","}, ["x", "y"], [1.234, 2]),
        ("x;y\n1,000;2,5\n2,000;3,5\n", {}, ["x", "y"], [1, 2.5]),
        ("x;y\n1,000;2.5\n12;3.5\n", {}, ["x", "y"], [1000, 2.5]),
        ("x;y\n1.000;2,5\n12;3,5\n", {}, ["x", "y"], [1000, 2.5]),
        ("x;y\n1,000;2,5\n0;3,5\n", {}, ["x", "y"], [1, 2.5]),
        ("x;y\n1,000;2,5\n1200;3,5\n", {}, ["x", "y"], [1, 2.5]),
        ("x;y\n1,000;2,5\n12;3,5\n", {"decimal": ","}, ["x", "y"], [1, 2.5]),
        ("x,y\n1.234,2.5\n12,3.5\n", {}, ["x", "y"], [1.234, 2.5]),
        ("x;y\n1,25;2.5\n1,234;3.5\n", {}, ["x", "y"], [1.25, 2.5]),
        ("    x      y\n 1.50  -2.25 \n12.00   7.00\n", {}, ["x", "y"], [1.5, -2.25]),
        ("  1.5  -2\n 12.5   7\n", {}, ["column 1", "column 2"], [1.5, -2]),
        ("x y z\n1.5 2 3\n2.5  4\n7 1 9\n", {}, ["x", "y", "z"], [1.5, 2, 3]),
        ('x y n\n1.5 2 "a  b"\n2.5 7 c\n', {}, ["x", "y"], [1.5, 2]),
        ('"x" "y"\n"1" 1.5 2\n"2" 2.5 7\n"3" 0.5 4\n', {}, ["x", "y"], [1.5, 2]),
        ("x\ty\ngene1\t1.5\t2\ngene2\t2.5\t7\n", {}, ["x", "y"], [1.5, 2]),
        ("Sales, by land\nland,1990,2000\nA,5,7\nB,9,2\n", {}, ["1990", "2000"], [5, 7]),
        (",x,y\n7,1.5,2\n0,2.5,9\n3,0.5,4\n", {}, ["x", "y"], [1.5, 2]),
        ("x,y\n50%,2\n0.25,9\n", {}, ["x", "y"], [0.5, 2]),
        ("n,user_id,c,e,x\n1,7,4,,5\n2,3,4,,1\n3,9,4,,8\n", {}, ["x"], [5]),
        ("5,6\nx,y\n1,5\n7,2\n", {"skip": 1}, ["x", "y"], [1, 5]),
    ],
)
def test_headers_marks_and_columns_are_told_apart(tmp_path, text, options, names, first_row):
    _, features = read(tmp_path / "t.csv", text, **options)
    assert (features.names, features.X[0].tolist()) == (names, first_row)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n" + CLEAN.replace("980.75", "lots"), r"'income'.*'lots' at row 3 \(line 5\)"),
        (CLEAN.replace("1.62", "#DIV/0!"), r"'height'.*'#DIV/0!' at row 1"),
        (CLEAN.replace("1.62", "１.６"), r"'height'.* at row 1"),  # noqa: RUF001
        (CLEAN.replace("90", "inf"), "'change'.*infinity at row 2"),
        (saved([["", "m", "kg", "EUR", ""], *ROWS]), r"'height'.*'m' at row 1"),
        (CLEAN + "Source: payroll\n", "Line 7 .* 1 cell"),
        (CLEAN.replace("Dan", "Dan, Jr"), "Line 5 .* 6 cell"),
        (CLEAN.replace("Dan", '"Dan'), "Line 5 .* quote"),
        ('x,y,z\n1,2,"a\n3,4,b\n5,6,"c"\n7,8,d\n', "Line 2 .* quote"),
        (CLEAN.encode("cp1252"), "not utf-8 text.*--encoding"),
        (CLEAN.encode("utf-16"), "not utf-8 text.*--encoding"),
        ("x;y\n1,234;2\n5,678;9\n", "'1,234'.*--decimal"),
        ("x;y\n1,000;2,5\n12;3,5\n48,250;1\n", "'1,000' at row 1.*'y' has a decimal comma"),
        ("x,y\n2.500,2.5\n12,3.5\n", "'2.500' at row 1.*'y' has a decimal point"),
        ("x\ty\n2.500\t2\n12\t9\n", "'2.500' at row 1.*--decimal"),
        ("x;y\n1,200;2.5\n3,400;3.5\n12,00;1\n", "'1,200' at row 1.*'y' has a decimal point"),
        (CLEAN * 2, r"repeats its header at row 6 \(line 7\)"),
        ("x,y\n1,5\n7,2\n".encode("utf-16-le"), "not utf-8 text.*--encoding"),
        ("x;y\n1,5;2\n2,5;9\n3.5;1\n", "'3.5'.*decimal comma"),
        ("x,7,3\nA,5,7\nB,9,2\n", "--header or --no-header"),
        ("x,y\n7,1,2\n4,3,5\n", "Line 1 .* not a header"),
        ("name,x\nAnn,1,62\nBob,1,85\nCy,2,05\n", "Line [12] "),
        ("", "empty"),
        ("\n \n", "empty"),
        (",x,y\n0,low,high\n1,5,7\n2,9,2\n3,4,4\n", "'x'.*'low' at row 1"),
        ("x,y\n", "no data rows"),
        ("x,y\na,b\nc,d\n", "no numeric columns"),
        ("x,y\n1,\n5,\n,2\n,9\n", "Every row .* missing"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path / "t.csv", content)


@pytest.mark.parametrize("name", ["t.csv.gz", "t.parquet", "t.npy", "t.xlsx", "t.csv.zst", "t.npy.gz"])
def test_a_file_that_is_not_what_its_name_says_is_refused(tmp_path, name):
    with pytest.raises(ValueError, match=f"{name} is not a"):
        read(tmp_path / name, gzip.compress(CLEAN.encode())[:-12])


def test_a_mark_that_rests_on_another_column_is_noted(tmp_path):
    (note,) = read(tmp_path / "t.csv", "x;y\n1,000;2,5\n2,250;3,5\n")[1].notes
    assert note == "In column 'x', '1,000' is read with decimals, because column 'y' has a decimal comma."


@given(
    columns=st.lists(
        st.tuples(st.lists(st.integers(-2_000_000, 2_000_000), min_size=3, max_size=3), st.integers(0, 4)),
        min_size=2,
        max_size=4,
    ),
    mark=st.sampled_from(".,"),
    grouping=st.booleans(),
)
def test_a_file_in_one_locale_is_read_rightly_or_asks(tmp_path, columns, mark, grouping):
    spelling = {ord("."): mark, ord(","): ".,".replace(mark, "") if grouping else ""}
    cells = [
        [f"{v / 10**digits:,.{digits}f}".translate(spelling) for v in values] for values, digits in columns
    ]
    lines = [";".join(row) for row in ("abcd"[: len(cells)], *zip(*cells, strict=True))]
    (tmp_path / "t.csv").write_text("\n".join(lines))

    def numbers(**options):
        table = open_table(tmp_path / "t.csv", TextOptions(**options))
        return np.asarray(read_features(table, range(len(cells)), {}, lambda n: None).X).T.tolist()

    try:
        found = numbers()
    except ValueError as error:
        found = numbers(decimal=mark) if "Pass --decimal . or" in str(error) else error
    assert found == [[v / 10**digits for v in values] for values, digits in columns]


def test_bytes_that_are_no_text_are_named_when_text_is_written(tmp_path):
    pq.write_table(pa.table({"x": [1.5, 2.5], "blob": [b"a", b"\xff"]}), tmp_path / "t.parquet")
    with pytest.raises(ValueError, match="'blob' holds binary"):
        labelled(*read(tmp_path / "t.parquet"))


def test_a_row_of_totals_is_kept_but_not_used(tmp_path):
    _, features = read(tmp_path / "t.csv", "n,x,y\na,1,7\nb,5,2\nc,3,4\nAll,9,13\n")
    assert features.has_totals
    assert features.complete.tolist() == [True, True, True, False]


def test_evidence_and_faults_in_a_late_batch_count(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_MOST_CHARACTERS", 64)
    text = "x;y\n" + "".join(f"1.{100 + at};{at % 7}\n" for at in range(150))
    assert read(tmp_path / "t.csv", text + "2,5;1\n")[1].X[[0, -1], 0].tolist() == [1100, 2.5]
    with pytest.raises(ValueError, match=r"'y'.*'oops' at row 151 \(line 152\)"):
        read(tmp_path / "t.csv", text + "2.5;oops\n")


@given(
    rows=st.lists(st.tuples(st.text('ab ,;\t"\r\n'), st.floats(-1e9, 1e9)), max_size=12),
    separator=st.sampled_from(",;\t"),
    size=st.integers(1, 80),
)
def test_any_cells_survive_any_batch_size(tmp_path, monkeypatch, rows, separator, size):
    monkeypatch.setattr(delimited, "_MOST_CHARACTERS", size)
    rows = [("a", 0.25), ("b", 0.5), *(("c" + text, value) for text, value in rows), ("d", -2.5e10)]
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("note", "x"), *rows])
    table, features = read(tmp_path / "t.csv", text.getvalue())
    assert features.X[:, 0].tolist() == [value for _, value in rows]
    output = csv.reader(io.StringIO(labelled(table, features).decode(), newline=""), delimiter=separator)
    assert list(output)[1:] == [[note, repr(value), str(at)] for at, (note, value) in enumerate(rows)]


def test_parquet_keeps_its_types_and_converts_to_and_from_text(tmp_path):
    source = pa.table(
        {
            "a.b": pa.array([1, None, 7], pa.int8()),
            "price": [decimal.Decimal("1.50"), decimal.Decimal("2.25"), decimal.Decimal("9.00")],
            "typed": pa.array(["2.5", "n/a", "4"]).dictionary_encode(),
            "note": ["x,y", 'say "z"', None],
            "on": [True, False, True],
        }
    )
    pq.write_table(source, tmp_path / "t.parquet")
    table, features = read(tmp_path / "t.parquet")
    assert features.X.tolist() == [[1, 1.5, 2.5], [7, 9, 4]]
    assert features.left_out == {"note": "text", "on": "of type bool"}
    output = pq.read_table(io.BytesIO(labelled(table, features, "o.parquet")))
    assert output.equals(source.append_column("cluster", pa.array([0, None, 1])))
    assert labelled(table, features).decode().splitlines()[1:3] == [
        '1,1.50,2.5,"x,y",true,0',
        ',2.25,n/a,"say ""z""",false,',
    ]

    output = pq.read_table(
        io.BytesIO(labelled(*read(tmp_path / "t.csv", FORMS["thousands points"]), "o.parquet"))
    )
    assert output["height"].to_pylist() == [1.62, 1.85, 1.7, None, 1.55]
    assert output["zip"].to_pylist() == [row[4] for row in ROWS]


def test_parquet_output_keeps_its_rows_across_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_MOST_CHARACTERS", 64)
    monkeypatch.setattr(writing, "_GROUP_BYTES", 500)
    values = [at / 2 for at in range(200)]
    output = labelled(*read(tmp_path / "t.csv", "\n".join(map(str, ["x", *values]))), "o.parquet")
    with pq.ParquetFile(io.BytesIO(output)) as file:
        assert file.num_row_groups > 2
        assert file.read().to_pydict() == {"x": values, "cluster": list(range(200))}


def test_a_file_that_changes_before_the_output_is_written_is_refused(tmp_path):
    table, features = read(tmp_path / "t.csv", CLEAN)
    for text in (saved(ROWS[:3]), saved(ROWS * 2)):
        table.path.write_text(text, encoding="utf-8")
        with pytest.raises(ValueError, match="changed while"):
            labelled(table, features)
