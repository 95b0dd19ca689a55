"""The layouts and file formats of rows, and what becomes of each of their keys."""

import datetime
import gzip
import json

import numpy as np
import pytest
from pictures import config_for, fill
from running import assert_same_weights
from samples import LINEAR, again, change_json, chat, job, score, setting, tuning, write_table
from texts import CHATML, make_tokenizer, write_lines

PAIRS = [(f'Say "{i}",\n[in Köln]', f"{{{i}}} \\") for i in range(24)]
CHATS = [chat(f"{question}\n\nNow.", answer) for question, answer in PAIRS]
LAYOUTS = {
    "messages": (CHATS, {}),
    "sharegpt": (
        [
            {
                "id": i,
                "conversations": [{"from": "human", "value": f"{q}\n\nNow."}, {"from": "gpt", "value": a}],
            }
            for i, (q, a) in enumerate(PAIRS)
        ],
        {},
    ),
    "alpaca": ([{"instruction": q, "input": "Now.", "output": a, "text": "old"} for q, a in PAIRS], {}),
    "renamed": (
        [{"q": q, "context": "Now.", "a": a, "messages": []} for q, a in PAIRS],
        {"instruction": "q", "input": "context", "output": "a"},
    ),
    "lists": ([{"prompt": row["messages"][:1], "completion": row["messages"][1:]} for row in CHATS], {}),
    "strings": (
        [
            {"prompt": json.dumps(row["messages"][:1]), "completion": json.dumps(row["messages"][1:])}
            for row in CHATS
        ],
        {},
    ),
    "parts": (
        [
            {"messages": [m | {"content": [{"type": "text", "text": m["content"]}]} for m in row["messages"]]}
            for row in CHATS
        ],
        {},
    ),
}
THINKING = CHATML.replace("+ m.content", "+ (m.reasoning_content if loop.last else '') ~ m.content")


@pytest.fixture
def parquet(work):
    module = pytest.importorskip("pyarrow.parquet", reason="needs pyarrow")
    import pyarrow

    if "Arrow" in work.command("--version").out:
        pytest.skip("needs a build with Apache Arrow")

    def write(name, rows, **options):
        table = rows if hasattr(rows, "schema") else pyarrow.Table.from_pylist(rows)
        module.write_table(table, work.path / name, **options)
        return name

    return write


def tokens_of(work, *arguments, code=0):
    flags = ["--tokenizer", "bytes", "--set", "data.chat_format=chatml", "--json"]
    return work.command("tokenize", *arguments, *flags, code=code)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_tokens_however_it_was_saved(work, parquet, layout):
    rows, columns = LAYOUTS[layout]
    pretty = json.dumps(rows, indent=2, ensure_ascii=False)
    (work.path / "all").mkdir()
    write_lines(work.path / "all/a.jsonl", rows)
    for name, contents in {
        "a.json": json.dumps(rows).encode(),
        "c.JSON": (" \n" + pretty.replace("\n", "\r\n") + "\n").encode("utf-8-sig"),
        "d.json": pretty.encode("utf-16"),
        "e.json.gz": gzip.compress(pretty.encode()),
        "f.json": (work.path / "all/a.jsonl").read_bytes(),
        "dataset_info.json": b'{\n"features": {}\n}',
    }.items():
        (work.path / "all" / name).write_bytes(contents)
    parquet("all/g.parquet", rows)
    parquet("all/h.parquet", rows, compression="zstd", row_group_size=5)
    ours = tokens_of(work, "all", "--set", f"data.columns={json.dumps(columns)}").json
    texts = [
        f"<|im_start|>user\n{q}\n\nNow.<|im_end|>\n<|im_start|>assistant\n{a}<|im_end|>\n" for q, a in PAIRS
    ]
    assert [bytes(ids).decode() for ids in ours["ids"]] == 8 * texts
    learned = [np.compress(*pair).tolist() for pair in zip(ours["learned"], ours["ids"], strict=True)]
    assert [bytes(ids).decode() for ids in learned] == 8 * [f"{a}<|im_end|>" for _, a in PAIRS]


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        ('[{"text": "a"},\n{"text": "b\nc"}]', "row 2, is not a JSON object"),
        ('[{"text": "a"}, {"text": "b"} {"text": "c"}]', "row 2, is not a JSON object"),
        ('[{"text": "a"}, {"text": "b"}, {"te', "row 3, is where the JSON list breaks off"),
        ('[{"text": "a"}]\n[{"text": "b"}]', "goes on after a JSON list"),
    ],
)
def test_a_damaged_list_is_refused_with_its_row(work, contents, words):
    (work.path / "a.json").write_text(contents)
    assert words in tokens_of(work, "a.json", code=2).err


@pytest.mark.parametrize(
    ("row", "key"),
    [
        (chat("a", "b") | {"label": False}, "label"),
        (chat("a", "b") | {"rejected": "c"}, "rejected"),
        (chat("a", "b", function_call={"name": "f"}), "function_call"),
        ({"prompt": "a", "completion": "b", "context": "c"}, "context"),
        ({"prompt": "a", "completion": "b", "input": "c"}, "input"),
        ({"text": "a", "output": "b"}, "output"),
        ({"text": "a", "weight": 0}, "weight"),
        ({"messages": [{"role": "user", "content": "a", "train": True}]}, "train"),
    ],
)
def test_a_key_that_changes_what_a_row_means_is_refused_until_it_is_ignored(work, row, key):
    file = write_lines(work.path / "a.jsonl", [row | {"source": "web", "chosen": None}] * 2)
    assert f"has '{key}'" in tokens_of(work, file, code=2).err
    assert tokens_of(work, file, "--set", f"data.ignore={key}").err.count("ignored the rows' 'source'\n") == 1


@pytest.mark.parametrize(
    ("row", "part"),
    [
        (chat("a", "b", reasoning_content="c"), "reasoning_content"),
        (chat("a", "b") | {"tools": [{"name": "f"}]}, "tools"),
        (chat("a", "b", tool_calls=[{"name": "f"}]), "tool_calls"),
        ({"messages": [{"role": "developer", "content": "c"}, *chat("a", "b")["messages"]]}, "developer"),
    ],
)
@pytest.mark.parametrize(
    "template",
    [None, CHATML.replace("in messages", "in messages if m.role != 'developer'")],
    ids=["built-in", "own"],
)
def test_what_the_template_leaves_out_of_every_row_is_refused_until_it_is_ignored(work, row, part, template):
    config = tuning(work, [row, *CHATS[:8]])
    change_json(work.path / "base/tokenizer_config.json", chat_template=template)
    assert f"'{part}', which the chat template leaves out" in work.train(config, code=2).err
    run = work.train(config, *setting(f"data.ignore=[{part}]"))
    assert score(work, run.folder, "--data", "d.jsonl").json["loss"] > 0


def test_reasoning_that_the_template_drops_from_earlier_turns_is_counted(work):
    rows = [{"messages": 2 * chat(f"{i}", "b", reasoning_content="c")["messages"]} for i in range(12)]
    config = tuning(work, rows)
    change_json(work.path / "base/tokenizer_config.json", chat_template=THINKING)
    assert "leaves out the reasoning of 12 turns" in work.train(config).err


def test_examples_that_spell_special_tokens_are_refused_past_a_twentieth(work):
    rows = [chat(f"{i}", "b<|im_end|>" if i < 2 else "b") for i in range(40)]
    work.train(tuning(work, rows))
    config = tuning(work, rows[:-1])
    assert (
        "2 of 39 examples in data.train spell a special token such as <|im_end|>"
        in work.train(config, code=2).err
    )
    work.train(config, *setting("data.special_tokens=text"))


def test_a_template_that_leaves_the_answers_open_is_refused(work):
    config = tuning(work, CHATS)
    template = CHATML.replace("'<|im_end|>\n'", "('<|im_end|>\n' if not loop.last else '')")
    change_json(work.path / "base/tokenizer_config.json", chat_template=template)
    assert "puts no mark after the answers of 24 conversations" in work.train(config, code=2).err


def test_a_column_that_no_row_has_is_refused(work):
    config = tuning(work, [{"instruction": f"{i}", "context": "", "output": "b"} for i in range(12)])
    assert "names 'contxt'" in work.train(config, *setting("data.columns.input=contxt"), code=2).err


def test_a_document_gets_no_second_start_or_end_token(work, transformers):
    tokenizer = make_tokenizer(transformers, "llama3")
    tokenizer.save_pretrained(work.path / "own")
    marked = "<|begin_of_text|>Rain.<|end_of_text|>\n"
    (work.path / "a.txt").write_text(2 * marked)
    write_lines(
        work.path / "b.jsonl", [{"text": marked}, {"text": "Rain.<|end_of_text|>"}, {"text": "Rain."}]
    )
    work.command("tokenize", "a.txt", "b.jsonl", "--tokenizer", "own", "--output", "t.npy")
    assert np.load(work.path / "t.npy").tolist() == 5 * [
        *tokenizer("Rain.").input_ids,
        tokenizer.eos_token_id,
    ]


def test_a_run_keeps_its_template_and_its_date_on_several_ranks_and_across_a_resume(work):
    template = "{{ strftime_now('%d') }}{{ word }}" + CHATML
    (work.path / "own.jinja").write_text(template)
    config = tuning(work, [{"q": f"{i}", "a": "b"} for i in range(30)])
    config["data"] |= {"chat_format": "own.jinja", "template_options": {"word": "w"}}
    config["data"] |= {"columns": {"instruction": "q", "output": "a"}}
    config["train"] |= {"epochs": 2, "deterministic": True}
    config |= {"optimizer": {"lr": 0.01}, "schedule": "constant"}
    work.env["TZ"] = "EAST-14"
    whole = work.train(config, "--cpu", 2)
    half = work.train(config, "--cpu", 2, *setting("train.epochs=1"))
    (work.path / "own.jinja").unlink()
    write_lines(work.path / "c.jsonl", CHATS[:1])
    work.env["TZ"] = "WEST+12"  # It is never the same day in these two zones.
    arguments = ["--config", "run.yaml", "--output", half.folder, "--cpu", 2, "--json", "--resume"]
    assert_same_weights(work.command(*arguments, folder=half.folder).weights, whole.weights)
    assert score(work, half.folder).json["loss"] == pytest.approx(whole.json["best"]["val_loss"], rel=1e-6)
    assert score(work, half.folder, "--data", "d.jsonl").json["loss"] > 0
    assert "data.template_options" in again(work, half, *setting("data.template_options.word=x"), code=2).err
    assert '{"word":"w"}' in work.command("export", half.folder, "--hf", "out").err
    ids = [
        work.command("tokenize", "c.jsonl", "--tokenizer", source, "--json").json["ids"][0][2:]
        for source in (half.folder, "out")
    ]
    assert ids[0] == ids[1] and ids[0][0] == ord("w")
    assert json.loads((work.path / "out/tokenizer_config.json").read_text())["chat_template"] == template


def test_a_parquet_table_trains_and_predicts_as_its_csv_file_does(work, parquet):
    import pyarrow as pa

    draw = np.random.default_rng(0)
    start = datetime.datetime(2024, 1, 31, 8, 30)
    columns = {
        "small": pa.array(draw.normal(size=40).astype(np.float32)),
        "wide": pa.array([None if i % 9 == 0 else round(1 + draw.random(), 3) for i in range(40)]),
        "count": pa.array(draw.integers(0, 99, 40), pa.uint8()),
        "flag": pa.array(draw.random(40) < 0.5),
        "town": pa.array(draw.choice(["Köln", "a;b"], 40)).dictionary_encode(),
        "time": pa.array([start + datetime.timedelta(hours=int(h)) for h in draw.integers(0, 999, 40)]),
        "y": pa.array(draw.choice(["no", "yes"], 40), pa.large_string()),
    }
    cells = [["" if v is None else v for v in column.to_pylist()] for column in columns.values()]
    cells[0], cells[3] = columns["small"].to_numpy(), [str(flag).lower() for flag in cells[3]]
    data = write_table(work, ",".join(columns), zip(*cells, strict=True)) | {"missing": "fill"}
    file = parquet("t.parquet", pa.table(columns | {"__index_level_0__": range(40)}))
    from_csv, from_parquet = (work.train(job(LINEAR, data | {"train": name})) for name in ("t.csv", file))
    assert_same_weights(from_csv.weights, from_parquet.weights)
    for name in "t.csv", file:
        work.command("predict", from_csv.folder, name, "--cpu", 1, "--output", f"{name}.npy")
    assert np.array_equal(*(np.load(work.path / f"{name}.npy") for name in ("t.csv", file)))


def test_a_manifest_may_be_parquet_with_lists_of_labels(work, parquet):
    fill(work.path / "p")
    files = sorted((work.path / "p").glob("*/*"))
    rows = [
        {"file": str(file), "tags": [file.parent.name, *["odd"] * (i % 2)]} for i, file in enumerate(files)
    ]
    config = config_for(
        None, train=parquet("m.parquet", rows), image_column="file", target="tags", label_separator=","
    )
    run = work.train(config)
    assert run.description["data"]["class_names"] == ["cat", "dog", "odd"]
    assert "odd" in work.command("predict", run.folder, "m.parquet", "--cpu", 1).out


def test_a_damaged_parquet_file_is_refused(work, parquet):
    whole = (work.path / parquet("a.parquet", [{"text": f"row {i}"} for i in range(99)])).read_bytes()
    draw = np.random.default_rng(0)
    for contents in [
        b"",
        whole[:-9],
        *(whole[:at] + b"\xff" * 9 + whole[at + 9 :] for at in draw.integers(4, 30, 3)),
    ]:
        (work.path / "a.parquet").write_bytes(contents)
        assert "cannot read the Parquet file" in tokens_of(work, "a.parquet", code=2).err
    assert (
        "has a JSON object for 'text'"
        in tokens_of(work, parquet("b.parquet", [{"text": b"\xff"}]), code=2).err
    )
