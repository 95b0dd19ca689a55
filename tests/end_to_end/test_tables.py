"""CSV files as people and spreadsheets save them."""

import csv
import gzip
import io
import unicodedata
import zipfile
import zlib

import numpy as np
import pytest
from conftest import ROOT, tiny
from running import Live, assert_same_weights, peak_kib

RANDOM = np.random.default_rng(0)
SIZES = RANDOM.uniform(0, 3000, 60).round(2)
COLOURS = RANDOM.choice(["red", "grün", 'say "blue", twice'], 60)
HEADER = ["sample", "size", "colour", "legs", "kind"]
ROWS = [[f"s{i}", SIZES[i], COLOURS[i], 4, "large" if SIZES[i] > 1500 else "small"] for i in range(60)]


def text_of(rows=ROWS, header=HEADER, number=str, **dialect):
    text = io.StringIO()
    writer = csv.writer(text, **{"lineterminator": "\n"} | dialect)
    writer.writerows(
        [number(cell) if isinstance(cell, float) else cell for cell in row] for row in [header, *rows]
    )
    return text.getvalue()


def with_comma(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


def changed(row, column, value):
    rows = [list(each) for each in ROWS]
    rows[row][HEADER.index(column)] = value
    return rows


def train(work, contents, *flags, code=0, **data):
    (work.path / "table.csv").write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    source = {"format": "csv", "train": "table.csv", "target": "kind", "id": "sample"}
    config = tiny(data=source | data, train={"epochs": 40}, optimizer={"lr": 0.02})
    return work.train(config, *flags, code=code)


SAVED_AS = {
    "semicolons and decimal commas": text_of(delimiter=";", number=with_comma),
    "quoted decimal commas": text_of(number=with_comma),
    "thousands": text_of(number="{:,.2f}".format),
    "tabs in UTF-16": text_of(delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "a BOM and CRLF": text_of(lineterminator="\r\n").encode("utf-8-sig"),
    "CR": text_of(lineterminator="\r"),
    "all quoted": text_of(quoting=csv.QUOTE_ALL),
    "a title": "sep=;\nAnimals, by kind;;;;\n;;;;\n" + text_of(delimiter=";"),
    "empty rows and columns": text_of([[*row, "", ""] for row in ROWS], [*HEADER, "", ""]).replace(
        "\ns3", "\n\n,,,,\ns3"
    ),
    "padding": text_of(
        [[f" {cell} " for cell in row] for row in ROWS], [f" {name.upper()}" for name in HEADER]
    ),
    "no last line end": text_of().rstrip(),
    "gzipped": gzip.compress(text_of().encode()),
    "gzipped in parts": b"".join(map(gzip.compress, text_of().encode().splitlines(keepends=True))),
    "gzipped and padded": gzip.compress(text_of().encode()) + bytes(512),
    "UTF-32": text_of().encode("utf-32"),
    "some accents decomposed": text_of().replace("grün", unicodedata.normalize("NFD", "grün"), 5),
    "a named but empty column": text_of([[*row, "NA"] for row in ROWS], [*HEADER, "notes"]),
    "pandas' row numbers": text_of([[i, *row] for i, row in enumerate(ROWS)], ["Unnamed: 0", *HEADER]),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_however_it_was_saved_it_reads_the_same(work, form):
    assert_same_weights(train(work, SAVED_AS[form]).weights, train(work, text_of()).weights)


def test_a_table_is_the_array_that_numpy_would_make(work):
    columns = [SIZES, *(colour == COLOURS for colour in sorted(set(COLOURS))), np.full(60, 4)]
    files = work.arrays("a", np.stack(columns, 1), SIZES <= 1500)
    expected = work.train(
        tiny(data={"format": "npy", "train": files}, train={"epochs": 40}, optimizer={"lr": 0.02})
    )
    assert_same_weights(train(work, text_of()).weights, expected.weights)
    assert expected.json["val_accuracy"] == 1


@pytest.mark.parametrize(
    ("contents", "data", "words"),
    [
        (text_of(changed(4, "size", "")), {}, ["row 6, column 'size'", "drop or fill"]),
        (text_of(changed(4, "kind", "NA")), {"missing": "fill"}, ["row 6, column 'kind'", "to drop"]),
        (text_of(changed(4, "size", "12 kg")), {}, ["row 6, column 'size' holds '12 kg'", "not a number"]),
        (text_of(changed(4, "size", "1,5")), {}, ["row 6", "decimal point like the others"]),
        (text_of(number="{:.0f}%".format), {}, ["row 2, column 'size'", "data.categorical"]),
        (text_of(number=lambda v: f"{1 + v / 1000:.3f}", delimiter=";"), {}, ["row 2", "data.decimal"]),
        (text_of(changed(9, "kind", "Large")), {}, ["column 'kind'", "spell them alike"]),
        (text_of(), {"id": None}, ["'sample' has 60 different values", "data.ignore"]),
        (text_of(), {"target": "knid"}, ["no column 'knid'", "did you mean 'kind'"]),
        (text_of(), {"target": "size"}, ["not a class", "mse"]),
        (text_of(), {"ignore": ["leg"]}, ["did you mean 'legs'"]),
        (text_of([[i, *row] for i, row in enumerate(ROWS)], ["", *HEADER]), {}, ["no name", "data.ignore"]),
        (text_of(header=["sample", "size", "size", "legs", "kind"]), {}, ["two columns called 'size'"]),
        (text_of() + "total,5\n", {}, ["row 62 has 2 values"]),
        (text_of() + '"s60,1,red,4,small\n', {}, ["row 62 opens a quote"]),
        (text_of().encode("cp1252"), {}, ["CSV UTF-8"]),
        (text_of([]), {}, ["no rows"]),
        (text_of().encode("cp1252"), {}, ["data.encoding", "line"]),
        (text_of(), {"encoding": "klingon"}, ["data.encoding", "iconv"]),
        (gzip.compress(text_of().encode())[:-30], {}, ["table.csv", "unexpected end"]),
        (gzip.compress(text_of().encode())[:-8] + bytes(8), {}, ["incorrect data check"]),
        (text_of(changed(4, "kind", "NA")), {}, ["data.missing_values"]),
        (text_of([["", "cm", "", "count", ""], *ROWS]), {}, ["row 2", "units"]),
        (text_of([*ROWS, ["Total", SIZES.sum(), "", 240, ""]]), {}, ["row 62 holds the total"]),
        (text_of([*ROWS, ["", SIZES.sum(), "red", 240, "Total"]]), {}, ["row 62 holds the total"]),
        (text_of(number="{:.0f} kg".format), {}, ["row 2, column 'size'", "without units"]),
        (text_of(changed(4, "size", "1\t2")), {}, ["holds '1\\t2'"]),
        (text_of([[f"r{i}", *row] for i, row in enumerate(ROWS)]), {}, ["row names of R", "'unnamed 1'"]),
        (text_of(ROWS[1:], ROWS[0]), {"target": 5, "id": 1}, ["no column '5'", "data.header"]),
        (text_of(ROWS[1:], ROWS[0]), {"target": "small", "id": None}, ["data.header", "data.target to 5"]),
        (text_of(number=lambda size: f"{size % 4 // 1 + 0.5}kg"), {}, ["without units"]),
        (text_of(number=lambda size: f"{size % 5 // 1 / 10}".replace("0.0", "<0.1")), {}, ["'<0.1'"]),
        (text_of().encode("utf-16le"), {}, ["data.encoding=utf-16le"]),
        (text_of() + text_of(), {}, ["row 62 repeats the header"]),
        (text_of(changed(9, "kind", "large.")), {}, ["spell them alike"]),
        (text_of(changed(9, "kind", "\uff4carge")), {}, ["spell them alike"]),
        (
            text_of().replace("s3,", '",').replace("s9,", '",').replace('"say ""blue"", twice"', "b"),
            {},
            ["runs over the next rows"],
        ),
        ("day;x;kind\n01.03;512;a\n02.03;1.234;b\n", {"id": "day"}, ["row 3", "data.decimal"]),
        ("lat;price;kind\n48.1234;1,789;a\n47.5;1,812;b\n", {"id": None}, ["'price'", "data.decimal"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_what_is_missing_or_ambiguous_is_named(work, contents, data, words):
    err = train(work, contents, code=2, **data).err
    assert all(word in err for word in words), err


def test_a_gzipped_table_whose_writer_died_between_blocks_is_refused(work):
    rows = b"".join(b"%05d,%d\n" % (i, i % 2) for i in range(2**15 - 1))
    writer = zlib.compressobj(wbits=31)
    cut = writer.compress(b"id,kind\n" + rows) + writer.flush(zlib.Z_SYNC_FLUSH)  # It holds 256 KiB.
    assert "unexpected end" in train(work, cut, id=None, code=2).err


def test_missing_values_are_dropped_or_filled_when_asked(work):
    gap = text_of(changed(4, "size", "n/a"))
    dropped = train(work, gap, missing="drop")
    assert "dropped 1 row" in dropped.err
    assert_same_weights(dropped.weights, train(work, text_of(ROWS[:4] + ROWS[5:])).weights)
    mean = text_of(changed(4, "size", np.delete(SIZES, 4).mean()))
    assert_same_weights(train(work, gap, missing="fill").weights, train(work, mean).weights)


def test_predict_matches_columns_by_name(work):
    run = train(work, text_of())
    rows = [["red", "x", 4, "2.900,5", "=1+1"], ["mauve", "y", 4, "3,25", "b"]]
    (work.path / "new.csv").write_text(
        text_of(rows, ["colour", "extra", "legs", "size", "sample"], delimiter=";")
    )
    result = work.command("predict", run.folder, "new.csv", "--cpu", 1, "--top", 5, "--output", "out.csv")
    assert "such as 'mauve'" in result.err
    with open(work.path / "out.csv") as file:
        found = [(row["sample"], row["class"], row["class_2"]) for row in csv.DictReader(file)]
    assert found == [("'=1+1", "large", "small"), ("b", "small", "large")]

    assert (
        "would be lost" in work.command("predict", run.folder, "new.csv", "--output", "new.csv", code=2).err
    )
    (work.path / "new.csv").write_text("size,legs\n1,4\n")
    assert "no column 'colour'" in work.command("predict", run.folder, "new.csv", "--cpu", 1, code=2).err


@pytest.mark.parametrize(
    ("title", "value"), [("all", SIZES.sum()), ("Summe", SIZES.sum().round(-1)), ("Average", SIZES.mean())]
)
def test_a_row_of_totals_is_not_learnt(work, title, value):
    table = text_of([*ROWS, [title, value, "red", 240, "large"]])
    assert (
        "row 62 holds the total" in train(work, table, "--set", "train.loss=mse", target="size", code=2).err
    )


def test_a_last_row_that_only_resembles_totals_is_learnt(work):
    doubling = [[f"s{i}", 2.0**i, ["low", "average"][i % 2], 4, "large"] for i in range(20)]
    run = train(
        work,
        text_of([*doubling[:-1], ["s19", 1.99 * 2**18, "average", 4, "large"]]),
        "--set",
        "train.loss=mse",
        target="size",
    )
    assert "on 18 samples, validating on 2" in run.err


def test_codes_and_large_constants_stay_as_they_are(work):
    run = train(work, text_of([[*row[:3], 20240101, "01" if row[1] > 1500 else "1"] for row in ROWS]))
    assert "the classes are 01 and 1" in run.err


def test_the_decimal_mark_goes_with_the_model(work):
    table = text_of(number=lambda size: f"{1 + size / 1000:.3f}")
    run = train(work, table, decimal="comma")
    assert (
        work.command("eval", run.folder, "--data", "table.csv", "--cpu", 1, "--json").json["accuracy"] > 0.9
    )


def test_the_decimal_mark_does_not_go_to_a_table_saved_otherwise(work):
    def predict(run, size, delimiter, code=0):
        (work.path / "new.csv").write_text(text_of([["x", size, "red", 4]], HEADER[:4], delimiter=delimiter))
        return work.command("predict", run.folder, "new.csv", "--cpu", 1, "--json", code=code)

    german = train(work, SAVED_AS["semicolons and decimal commas"])
    assert predict(german, "2.900", ",").out == predict(german, "2.9", ",").out
    assert predict(german, "2.900", ";").out == predict(german, "2900", ";").out
    assert "data.decimal" in predict(train(work, text_of()), "2,900", ";", code=2).err


def test_starting_weights_fix_the_inputs_but_not_the_targets(work):
    table = text_of([[*row, 2 * row[1] + 5000] for row in ROWS], [*HEADER, "price"])
    weights = train(work, table, ignore="price").folder / "model.safetensors"
    flags = ["--set", f"model.weights={weights}", "--set", "train.loss=mse"]
    assert (
        "'size' is an input of model.weights"
        in train(work, table, *flags, target="size", ignore=["kind", "price"], code=2).err
    )
    assert train(work, table, *flags, target="price", ignore="kind").json["val_loss"] < 0.1


def test_the_example_learns(work):
    assert work.train(ROOT / "examples/table.yaml").json["val_accuracy"] > 0.85


def test_regression_predicts_in_the_targets_units(work):
    table = text_of([[*row, 2 * row[1] + 5000, -row[1] / 100] for row in ROWS], [*HEADER, "price", "debt"])
    run = train(work, table, "--set", "train.loss=mse", target=["price", "debt"], ignore="kind")
    predictions = work.command("predict", run.folder, "table.csv", "--cpu", 2, "--json").json["predictions"]
    errors = np.array([row["values"] for row in predictions]) - np.stack([2 * SIZES + 5000, -SIZES / 100], 1)
    assert np.all(np.abs(errors).mean(0) < [100, 0.5])
    scores = work.command("eval", run.folder, "--data", "table.csv", "--cpu", 1, "--json").json["targets"]
    assert [score["name"] for score in scores] == ["price", "debt"]
    assert [score["rmse"] for score in scores] == pytest.approx(np.sqrt((errors**2).mean(0)), rel=1e-3)


@pytest.mark.parametrize("offset", [50_000_000, 51_234_567, -7_654_321])
def test_a_target_far_from_zero_has_the_same_loss_in_training_and_in_eval(work, offset):
    table = text_of([[*row, offset + 64 * round(row[1] / 640)] for row in ROWS], [*HEADER, "time"])
    run = train(work, table, "--set", "train.loss=mse", target="time", ignore="kind", val="table.csv")
    scores = work.command("eval", run.folder, "--data", "table.csv", "--cpu", 1, "--json").json
    assert scores["loss"] == pytest.approx(run.json["best"]["val_loss"], rel=1e-4)


def columns_of(run):
    return {column["name"]: column["categories"] for column in run.description["data"]["columns"]}


def with_column(values):
    """Returns a table whose label follows from the column `c` alone."""
    return text_of(
        [[f"s{i}", values[i % len(values)], f"k{i % len(values)}"] for i in range(90)],
        ["sample", "c", "kind"],
    )


def predict(work, run, contents, *flags, code=0):
    (work.path / "new.csv").write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return work.command("predict", run.folder, "new.csv", "--cpu", 1, *flags, code=code)


@pytest.mark.parametrize(
    ("encoding", "word"), [("cp1252", "grün"), ("shift_jis", "緑"), ("utf-16-be", "grün"), ("cp1258", "xanh")]
)
def test_a_stated_encoding_is_converted_and_goes_with_the_model(work, encoding, word):
    text = text_of().replace("grün", word).rstrip()
    run = train(work, gzip.compress(text.encode(encoding)), encoding=encoding.replace("-be", "be"))
    assert_same_weights(run.weights, train(work, text).weights)
    assert predict(work, run, text.encode(encoding)).out == predict(work, run, text).out


@pytest.mark.parametrize(
    "values",
    [
        ["18-24", "25-34", "65+"],
        ["0", "1", "2", "3+"],
        ["$10-$20", "<$10", ">$20"],
        ["1st", "2nd", "3rd"],
        ["2WD", "4WD"],
        ["0-10%", "10-20%"],
    ],
)
def test_text_with_digits_is_a_category(work, values):
    assert sorted(columns_of(train(work, with_column(values)))["c"]) == sorted(values)


def test_codes_that_look_like_one_number_stay_apart(work):
    run = train(work, with_column(["1E1", "10", "+10", "2e1"]), categorical="c")
    assert (len(columns_of(run)["c"]), run.json["val_accuracy"]) == (4, 1)


@pytest.mark.parametrize(
    ("trained", "saved"),
    [
        (["True", "False"], ["TRUE", "FALSE"]),
        (["007", "1.50"], ["7", "1,5"]),
        (["Öl", "Gas"], ["O\u0308L", "gas"]),
    ],
)
def test_values_that_a_spreadsheet_respelt_predict_the_same(work, trained, saved):
    run = train(work, with_column(trained), categorical="c")
    assert predict(work, run, with_column(saved)).out == predict(work, run, with_column(trained)).out


def test_booleans_in_two_spellings_are_one_category(work):
    assert columns_of(train(work, with_column(["True", "False", "TRUE"])))["c"] == ["False", "True"]


def test_missing_values_are_those_that_the_config_lists(work):
    table = text_of(
        [[f"s{i}", -999.0 if i == 3 else i % 3, ["NA", "EU", "AS"][i % 3]] for i in range(60)],
        ["sample", "c", "kind"],
    )
    assert "counts 'NA' as missing" in train(work, table, missing="drop").err
    run = train(work, table, missing="drop", missing_values=[-999])
    assert "dropped 1 row" in run.err
    scores = work.command("eval", run.folder, "--data", "table.csv", "--cpu", 1, "--json").json
    assert [(each["name"], each["samples"]) for each in scores["classes"]] == [
        ("AS", 20),
        ("EU", 20),
        ("NA", 19),
    ]


@pytest.mark.parametrize("dialect", [{}, {"delimiter": ";", "number": with_comma}, {"delimiter": "\t"}])
def test_a_table_without_a_header_loses_no_row(work, dialect):
    rows = [[row[4], *row[:4]] for row in ROWS]
    run = train(work, text_of(rows[1:], rows[0], **dialect), header=False, target=1, id=2)
    named = train(work, text_of())
    assert_same_weights(run.weights, named.weights)
    expected = predict(work, named, text_of(), "--json").json
    assert (
        predict(work, run, text_of([row[1:] for row in rows[1:]], rows[0][1:], **dialect), "--json").json
        == expected
    )
    assert "same columns" in predict(work, run, "1,red,4\n", code=2).err


def test_numbers_may_be_names(work):
    table = text_of([[row[1], row[1] / 7, int(row[1] > 1500)] for row in ROWS], [0, 1, 2])
    assert list(columns_of(train(work, table, target=2, id=None))) == ["0", "1"]


def test_columns_that_teach_nothing_get_a_note(work):
    err = train(work, text_of([[*row, ""] for row in ROWS], [*HEADER, "notes"])).err
    for note in (
        "same value in the column 'legs'",
        "left out the column 'notes'",
    ):
        assert note in err


def test_rows_with_an_ignored_label_are_left_out(work):
    table = text_of([*ROWS[:5], ["a", 1.5, "red", 4, "unsure"], ["b", 2.5, "red", 4, -100], *ROWS[5:]])
    run = train(work, table, ignore_label="unsure")
    assert_same_weights(run.weights, train(work, text_of()).weights)
    (work.path / "table.csv").write_text(table)
    assert work.command("eval", run.folder, "--data", "table.csv", "--cpu", 1, "--json").json["samples"] == 60


def test_a_target_that_varies_too_little_is_called_by_its_name(work):
    table = text_of([[*row, 1e12 + row[1]] for row in ROWS], [*HEADER, "stamp"])
    assert (
        "the column 'stamp' lies near"
        in train(work, table, "--set", "train.loss=mse", target="stamp", code=2).err
    )


def test_no_separator_turns_a_cell_into_a_formula(work):
    run = train(work, text_of([[*row[:4], "x;=3" if row[4] == "large" else "y\t@a"] for row in ROWS]))
    predict(work, run, text_of(changed(0, "sample", "a; +b")), "--output", "out.csv")
    text = (work.path / "out.csv").read_text()
    for delimiter in ",;\t":
        cells = [cell for row in csv.reader(io.StringIO(text), delimiter=delimiter) for cell in row]
        assert not [cell for cell in cells if cell.strip(' "').startswith(tuple("=+-@"))]


def zipped(name):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as opened:
        opened.writestr(name, "x")
    return archive.getvalue()


@pytest.mark.parametrize(
    ("contents", "kind", "remedy"),
    [
        (zipped("[Content_Types].xml"), "Excel workbook", "CSV"),
        (zipped("table.csv"), "zip archive", "unzip"),
        (zipped("arr_0.npy"), ".npz archive", "numpy.save"),
        (zipped("archive/data.pkl"), "PyTorch file", "torch.load"),
        (b"PAR1\x15\x04", "Parquet file", "end in .parquet"),
        (b'{"x": 1, "kind": "a"}\n{"x": 2, "kind": "b"}\n', "JSON Lines", "read_json"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_kind_of_file_is_called_what_it_is(work, contents, kind, remedy):
    as_array = tiny(data={"format": "npy", "train": {"inputs": "table.csv", "targets": "table.csv"}})
    for err in (
        train(work, contents, code=2).err,
        work.train(as_array, code=2).err,
        work.train(tiny(), "--set", "model.weights=table.csv", code=2).err,
    ):
        assert kind in err
        assert remedy in err


def test_the_smallest_config_trains_on_a_small_table(work):
    (work.path / "table.csv").write_text(text_of())
    run = work.train("model: mlp\ndata: {format: csv, train: table.csv, target: kind, id: sample}\n")
    losses = run.metrics("loss")
    assert (len(losses), run.json["train_loss"]) == (10, losses[-1])
    longer = work.command(
        "--config",
        "run.yaml",
        "--cpu",
        1,
        "--json",
        "--resume",
        "--output",
        run.folder,
        "--set",
        "train.epochs=12",
    )
    assert longer.json["resumed_from_step"] == 10


def test_rows_that_stay_compact_train_as_their_one_hot_array_does(work, ranks):
    shops = np.arange(9000) % 2000
    (work.path / "table.csv").write_text("shop,y\n" + "".join(f"s{shop:04},{shop % 2}\n" for shop in shops))
    files = work.arrays("a", np.eye(2000, dtype=bool)[shops], shops % 2)
    table, array = (
        work.train(tiny(data=data, train={"batch_size": 100, "max_steps": 5, "precision": "fp32"}), *ranks(2))
        for data in (
            {"format": "csv", "train": "table.csv", "target": "y"},
            {"format": "npy", "train": files},
        )
    )
    np.testing.assert_allclose(table.weights["1.weight"], array.weights["1.weight"], atol=1e-6)
    assert table.json["val_loss"] == pytest.approx(array.json["val_loss"], rel=1e-5)


@pytest.mark.unsanitized
def test_many_categories_need_little_memory(work):
    (work.path / "table.csv").write_text(
        "c,y\n" + "".join(f"s{i % 10_000},{i % 2}\n" for i in range(200_000))
    )
    config = tiny(
        data={"format": "csv", "train": "table.csv", "target": "y"}, train={"batch_size": 256, "epochs": 1000}
    )
    run = Live(work, config, "--cpu", 1).until("step")
    assert peak_kib([run.pid, *run.workers]) < 2**20
    run.stop()


@pytest.mark.unsanitized
def test_a_very_wide_table_trains_and_predicts(work):
    """In time that grew with the square of the columns, this would take hours."""
    rows = [[*((i * j + i) % 9 for j in range(200_000)), "ab"[i % 2]] for i in range(4)]
    table = text_of(rows, [*(f"gene{j}" for j in range(200_000)), "y"])
    (work.path / "table.csv").write_text(table)
    data = {"format": "csv", "train": "table.csv", "target": "y", "val_fraction": 0}
    run = work.train(tiny(data=data, train={"batch_size": 4, "epochs": 20}))
    assert [row["class"] for row in predict(work, run, table, "--json").json["predictions"]] == list("abab")


def test_a_first_row_of_categories_is_not_taken_for_units(work):
    rows = ["grade,note,y", "K,,a", *(f"{i % 12 + 1},n{i % 2}x,{'ab'[i % 2]}" for i in range(40))]
    (work.path / "t.csv").write_text("\n".join(rows))
    data = {"format": "csv", "train": "t.csv", "target": "y", "categorical": ["grade"], "missing": "fill"}
    run = work.train(tiny(data=data | {"ignore_label": "c"}))
    assert "K" in run.description["data"]["columns"][0]["categories"]
    assert "'c', which no row" in run.err
    (work.path / "t.csv").write_text("\n".join(rows[:1] + rows[2:]))
    numeric = work.train(tiny(data=data | {"categorical": []}))
    refused = work.train(tiny(data=data), "--set", f"model.weights={numeric.folder}", code=2)
    assert "'grade' is a number to model.weights" in refused.err
