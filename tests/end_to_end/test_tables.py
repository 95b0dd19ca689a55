"""CSV files as people and spreadsheets save them."""

import csv
import io

import numpy as np
import pytest
from conftest import ROOT, tiny
from running import assert_same_weights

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
        (text_of() + text_of(), {}, ["row 62 repeats the header"]),
        (text_of(changed(9, "kind", "large.")), {}, ["spell them alike"]),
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
