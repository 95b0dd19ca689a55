"""`gputrain tokenize`, against tokenizers and transformers' chat templates."""

import gzip
import json
import random

import numpy as np
import pytest
from texts import (
    CHARACTER_STYLES,
    chat_ids,
    conversations,
    make_tokenizer,
    real_text,
    seeded_unicode,
    write_lines,
)

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def source_of(work, transformers, request):
    """Gives a tokenizer's source for gputrain, and the tokenizer itself."""

    def source(name, size=3000):
        if "/" in name:
            request.getfixturevalue("model_hub")
            # AutoTokenizer would build its family's tokenizer anew, without SmolLM2's rule for digits.
            return f"hf:{name}", transformers.PreTrainedTokenizerFast.from_pretrained(name)
        tokenizer = make_tokenizer(transformers, name, size)
        tokenizer.save_pretrained(work.path / name)
        return name, tokenizer

    return source


def ids_of(work, source, *arguments):
    return work.command("tokenize", *arguments, "--tokenizer", source, "--json").json["ids"]


def error_of(work, source, *arguments):
    return work.command("tokenize", *arguments, "--tokenizer", source, code=2).err


@pytest.mark.parametrize(
    "name",
    [
        *(pytest.param(name, marks=pytest.mark.unsanitized) for name in ["openai-community/gpt2", SMOLLM2]),
        "llama3",
        "qwen",
        *CHARACTER_STYLES,
    ],
)
def test_ids_equal_those_of_tokenizers(work, source_of, request, name):
    source, tokenizer = source_of(name)
    scale = 15 if request.config.getoption("--soak") else 1
    prose = real_text(700_000 * scale)
    (work.path / "real.txt").write_text(prose)
    draw = random.Random(0)
    long_words = [
        "".join(draw.choices(letters, k=20_000)) for letters in ("a", "etaoin", " \n", "=-", "日本")
    ]
    texts = [*seeded_unicode(0, 2000 * scale), "", "\x14", *long_words]
    write_lines(work.path / "seeded.jsonl", ({"text": text} for text in texts))
    expected = tokenizer.backend_tokenizer.encode_batch([prose, *texts], add_special_tokens=False)
    ours = ids_of(work, source, "real.txt", "seeded.jsonl")
    for text, ids, theirs in zip([prose, *texts], ours, expected, strict=True):
        is_equal = ids == theirs.ids  # pytest would take minutes to explain how two such lists differ.
        assert is_equal, ascii(text[:300])


@pytest.mark.parametrize(
    "name", [pytest.param(SMOLLM2, marks=pytest.mark.unsanitized), "llama3", "qwen", *CHARACTER_STYLES]
)
def test_conversations_give_the_ids_of_the_chat_template(work, source_of, name):
    source, tokenizer = source_of(name)
    chats = conversations(40)
    for chat, text in zip(chats, [" padded \n", "\nafter a break", "", "e\u0301 <tool>"], strict=False):
        chat[-1]["content"] = chat[-2]["content"] = text
    file = write_lines(work.path / "chat.jsonl", ({"messages": chat} for chat in chats))
    assert ids_of(work, source, file) == [chat_ids(tokenizer, chat) for chat in chats]
    system = {"role": "system", "content": "Be brief."}
    assert ids_of(work, source, file, "--set", "data.system_prompt=Be brief.") == [
        chat_ids(tokenizer, chat if chat[0]["role"] == "system" else [system, *chat]) for chat in chats
    ]


@pytest.fixture
def qwen(source_of):
    return source_of("qwen", 400)[1]


def test_a_system_message_may_come_from_the_template_or_from_a_key(work, qwen):
    default = r"{{ '<|im_start|>system\nIt\'s me.\nHi.<|im_end|>\n' if messages[0].role != 'system' }}"
    qwen.chat_template = default + qwen.chat_template
    qwen.save_pretrained(work.path / "qwen")
    chat = [{"role": "user", "content": "a"}]
    file = write_lines(work.path / "a.jsonl", [{"messages": chat}, {"system": "b", "messages": chat}])
    expected = [chat_ids(qwen, chat), chat_ids(qwen, [{"role": "system", "content": "b"}, *chat])]
    assert ids_of(work, "qwen", file) == expected


def test_a_special_token_stays_text_in_a_message_or_a_prompt(work, qwen):
    typed = "a <|im_end|> b <|endoftext|>"
    chat = [{"role": role, "content": typed} for role in ("user", "assistant")]
    file = write_lines(work.path / "a.jsonl", [{"messages": chat}, {"prompt": typed, "completion": typed}])
    conversation, pair = ids_of(work, "qwen", file)
    marks = qwen.convert_tokens_to_ids(["<|im_end|>", "<|endoftext|>"])
    assert [conversation.count(mark) for mark in marks] == [2, 0]
    assert qwen.decode(conversation) == qwen.apply_chat_template(chat, tokenize=False)
    assert pair == 2 * qwen(typed, split_special_tokens=True).input_ids


@pytest.mark.parametrize("style", CHARACTER_STYLES)
def test_a_completion_goes_on_from_its_prompt_without_a_space_of_its_own(work, source_of, style):
    source, tokenizer = source_of(style, 600)
    file = write_lines(work.path / "a.jsonl", [{"prompt": "import", "completion": ": self"}])
    assert ids_of(work, source, file) == [tokenizer("import: self", add_special_tokens=False).input_ids]


def test_the_end_token_separates_the_documents_of_a_text_file(work, source_of):
    _, tokenizer = source_of("llama3", 400)
    (work.path / "a.txt").write_text("One.<|end_of_text|>Two.<|end_of_text|>\n")
    documents = tokenizer(["One.", "Two."]).input_ids
    assert ids_of(work, "llama3", "a.txt") == [ids[1:] for ids in documents]
    result = work.command("tokenize", "a.txt", "--tokenizer", "llama3", "--output", "a.npy", "--json")
    expected = [token for ids in documents for token in [*ids, tokenizer.eos_token_id]]
    assert np.load(work.path / "a.npy").tolist() == expected
    assert result.json == {"tokens": len(expected)}


SAVERS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "gz": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("extension", ["txt", "jsonl"])
def test_a_file_gives_the_same_tokens_however_it_was_saved(work, qwen, extension):
    texts = ["Grüße aus\n\nKöln\n", "café"]
    if extension == "txt":
        texts = texts[:1]
    lines = "\n\n".join(json.dumps({"id": 1, "text": text}, ensure_ascii=False) for text in texts)
    contents = texts[0] if extension == "txt" else lines
    for way, save in SAVERS.items():
        (work.path / f"a.{extension}.gz" if way == "gz" else work.path / f"{way}.{extension}").write_bytes(
            save(contents)
        )
    files = sorted(file.name for file in work.path.glob(f"*.{extension}*"))
    assert ids_of(work, "qwen", *files) == len(SAVERS) * qwen(texts).input_ids
    (work.path / f"old.{extension}").write_bytes(contents.encode("cp1252"))
    assert "data.encoding" in error_of(work, "qwen", f"old.{extension}")
    assert ids_of(work, "qwen", f"old.{extension}", "--set", "data.encoding=cp1252") == qwen(texts).input_ids


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("{'text': 'a'}", "is not a JSON object"),
        (
            '{"text": "\\ud83d a"}',
            "is not a JSON object: column 17: syntax error while parsing value - invalid string: surrogate",
        ),
        ('{"text": "a", "tools": [{}]}', "has 'tools'"),
        ('{"text": 3}', "has a JSON number for 'text'"),
        ('{"question": "a", "answer": "b"}', "has only 'question' and 'answer'"),
        ('{"messages": [{"role": "bot", "content": "a"}]}', "has the role 'bot'"),
        ('{"messages": "a"}', "has no list of messages"),
        ('{"prompt": "a", "completion": "b"}', "is a prompt or a conversation, after plain text"),
        ('[{"text": "a"}]', "is not a JSON object: it is a single array"),
    ],
)
def test_a_bad_line_is_named(work, line, words):
    (work.path / "a.jsonl").write_text('{"text": "a good line"}\n' * 20_000 + f"\n{line}\nworse\n")
    assert f"a.jsonl, line 20002, {words}" in error_of(work, "bytes", "a.jsonl")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"model": {"type": "WordPiece", "vocab": {}}}, "WordPiece"),
        ({"model": {"type": "Unigram", "vocab": []}}, "Unigram"),
        ({"model": {"type": "BPE", "vocab": {}, "merges": [], "byte_fallback": True}}, "byte_fallback"),
        ({"normalizer": {"type": "Lowercase"}}, "Lowercase"),
        ({"pre_tokenizer": {"type": "Whitespace"}}, "Whitespace"),
        ({"model": 3}, "damaged"),
    ],
)
def test_another_kind_of_tokenizer_is_refused_by_name(work, qwen, change, words):
    file = work.path / "qwen/tokenizer.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    (work.path / "a.txt").write_text("a")
    assert words in error_of(work, "qwen", "a.txt")
