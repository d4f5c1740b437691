import csv
import io
import random

import pytest

import everflow as tf
from everflow._src.data.files import csv as csv_source
from support.mutations import mutations
from support.reading import assert_resumes_at_every_step, outcomes

CsvDataset = tf.data.experimental.CsvDataset
CLEAN = 'id,price,name\n1,2.5,"Zoë, ""Z"""\n2,,"two\nlines"\n3,1e3,x\n'
ROWS = [(1, 2.5, 'Zoë, "Z"'.encode()), (2, 0.0, b"two\nlines"), (3, 1000.0, b"x")]
DEFAULTS = [tf.int32, 0.0, ""]


@pytest.fixture
def saved(tmp_path):
    def save(content, encoding="utf-8"):
        (tmp_path / "a.csv").write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return str(tmp_path / "a.csv")

    return save


def inferred(path, **options):
    dataset = tf.data.experimental.make_csv_dataset(path, 99, num_epochs=1, shuffle=False, **options)
    return outcomes(dataset)[0]


def with_line_ends(end):
    return CLEAN.replace("\n", end).replace(f"two{end}", "two\n")


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        *[(CLEAN, encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16")],
        *[(with_line_ends(end), "utf-8") for end in ("\r\n", "\r", "\n\n", "\r\r\n")],
        (CLEAN[:-1], "utf-8"),
        ("sep=,\r\n" + CLEAN, "utf-8-sig"),
        ("\n,,\n" + CLEAN + ',,\n"",,\n\n', "utf-8"),
    ],
)
def test_files_from_spreadsheets_read_as_the_clean_one(content, encoding, saved):
    path = saved(content, encoding)
    for buffer_size in (1, 5, None):
        assert outcomes(CsvDataset(path, DEFAULTS, None, buffer_size, header=True)) == ROWS
    assert_resumes_at_every_step(CsvDataset(path, DEFAULTS, None, 5, header=True))
    assert inferred(path) == dict(
        zip(["id", "price", "name"], map(list, zip(*ROWS, strict=True)), strict=True)
    )


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a;b\n1;2\n", {}, "pass `field_delim=';'`"),
        ("a\tb\n1\t2\n", {}, r"pass `field_delim='\\t'`"),
        ("sep=;\na;b\n1;2\n", {}, "line 1 says that the separator is ';'"),
        ("a;b\n1,5;2\n", {"field_delim": ";"}, "Column 'a' holds numbers with commas, such as '1,5'"),
        (
            "a, Label\n1,2\n",
            {"label_name": "label"},
            "' Label' differs from it only in letter case or spaces",
        ),
        ("Report\na,b\n1,2\n", {}, "line 2.*Remove any title"),
        ("a,b\n1,2\n".encode("utf-16-le"), {}, "looks like UTF-16"),
        ("é,b\n1,2\n".encode("cp1252"), {}, "Pass the file's `encoding`"),
        ("Report,,\na,b,c\n1,2,3\n", {}, "several columns have no name"),
        ("a,b\n1,2\n  \n", {}, "line 3: the line holds only spaces"),
        ("a,a\n1,2\n", {}, "duplicate"),
        ("", {}, "empty file"),
    ],
)
def test_what_cannot_be_read_names_the_cause_and_the_fix(content, options, message, saved):
    with pytest.raises(ValueError, match=message):
        inferred(saved(content), **options)


def test_bad_rows_name_their_lines_and_reading_goes_on(saved):
    path = saved('1,"a\nb"\n2;c\n\n"1,5",d\n,e\n3,f"\n4,g\n5,"h\ni\n')
    dataset = CsvDataset(path, [tf.float32, ""], buffer_size=9)
    first, *bad, good, last = outcomes(dataset)
    assert (first, good) == ((1, b"a\nb"), (4, b"g"))
    causes = {
        3: "field_delim=';'",
        5: "decimal point",
        6: "required but missing",
        7: "use_quote_delim",
        9: "end with quote",
    }
    for error, (line, cause) in zip([*bad, last], causes.items(), strict=True):
        assert error.startswith(f"InvalidArgumentError: {path}, line {line}:") and cause in error
    assert_resumes_at_every_step(dataset)


def test_any_number_of_bad_rows_can_be_ignored(saved):
    path = saved("".join(f"{n}\n" if n % 3 else "x\n" for n in range(900)))
    assert outcomes(CsvDataset(path, [0]).ignore_errors()) == [(n,) for n in range(900) if n % 3]


def test_an_empty_row_is_kept_with_a_warning_where_every_column_has_a_default(saved, caplog):
    assert outcomes(CsvDataset(saved("1,2\n,\n\n"), [7, 8])) == [(1, 2), (7, 8)]
    assert "line 2 has only empty fields" in caplog.text


def test_numbers_that_are_read_as_strings_draw_a_warning(saved, caplog):
    path = saved('a,b\n1,"1,234"\nn/a,5\n3,6\n')
    assert inferred(path) == {"a": [b"1", b"n/a", b"3"], "b": [b"1,234", b"5", b"6"]}
    assert "because of 'n/a'" in caplog.text and "such as '1,234'" in caplog.text


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_the_header_is_read_in_the_given_encoding(encoding, saved):
    assert inferred(saved("é,b\n1,2\n", encoding), encoding=encoding) == {"é": [1], "b": [2]}


def test_a_row_has_a_limit_of_fields(saved, monkeypatch):
    monkeypatch.setattr(csv_source, "MAX_COLUMNS", 5)
    *good, error = outcomes(CsvDataset(saved("1,2\n" * 9 + "1,2,3,4,5,6\n"), [0, 0]))
    assert good == [(1, 2)] * 9
    assert "line 10 has more fields than the limit" in error


def test_rows_are_those_that_python_wrote_wherever_reads_end(saved):
    rng = random.Random(0)
    rows = [
        ["k", *("".join(rng.choices('a,"\n\r', k=rng.randrange(4))) for _ in range(2))] for _ in range(80)
    ]
    csv.writer(content := io.StringIO()).writerows(rows)
    path = saved(content.getvalue())
    for buffer_size in (1, 11, 64, None):
        assert outcomes(CsvDataset(path, [""] * 3, None, buffer_size)) == [
            tuple(map(str.encode, r)) for r in rows
        ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_damaged_files_raise_only_errors_that_name_them(encoding, saved):
    path = saved("")
    whole, in_pieces = (CsvDataset(path, DEFAULTS, None, size, header=True) for size in (None, 3))
    for damaged in mutations(CLEAN.encode(encoding), 100):
        saved(damaged)
        found = outcomes(whole)
        assert all(path in each for each in found if isinstance(each, str))
        if encoding == "utf-8":
            assert outcomes(in_pieces) == found


def csv_pipelines(tf, path):
    experimental = tf.data.experimental
    datasets = [
        experimental.CsvDataset(path, [0, ""], header=True, select_cols=[0, 4], na_value="?"),
        experimental.CsvDataset([path, path], [0, 0.0], header=True, exclude_cols=[1, 3, 4, 5]),
        experimental.CsvDataset(path, [""] * 6),
        experimental.make_csv_dataset(path, 2, label_name="a", num_epochs=2, shuffle_seed=1, na_value="?"),
        experimental.make_csv_dataset(path, 2, select_columns=["c", 0], shuffle_seed=2).take(4),
    ]
    return [(repr(each), repr(list(each.as_numpy_iterator()))) for each in datasets]


def test_pipelines_agree_with_tensorflow(oracle, saved):
    path = saved('a,b,c,d,e,f\r\n1,3000000000,2,1e39,?,\r\n2,,2.5,1,"x,""y""",\r\n 3 ,-1,,2,nan,\r\n')
    assert csv_pipelines(tf, path) == oracle.run(csv_pipelines, path)
