"""Chat templates, against transformers: the published ones in the package trl, and each construct alone."""

import datetime
import importlib.util
import json
import re
from pathlib import Path

import pytest
from texts import write_lines

WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": 'Tells the "weather" in Köln & <elsewhere>.',
        "parameters": {
            "type": "object",
            "properties": {
                "city": {"type": "string", "description": "A name", "enum": ["Köln", "O'Hare"]},
                "days": {"type": "array", "items": {"type": "integer"}, "description": "From today"},
                "step": {"type": "number", "description": "In hours", "default": 0.5, "nullable": True},
            },
            "required": ["city"],
        },
    },
}
ARGUMENTS = {"city": "Köln\n<1>", "days": [1, 2], "step": 1e-5, "exact": False}
CALL = {"id": "abcdefghi", "type": "function", "function": {"name": "weather", "arguments": ARGUMENTS}}


def says(role, content, **more):
    return {"role": role, "content": content} | more


QUESTION, ANSWER = says("user", " Is it wet in 東京? \n"), says("assistant", "Yes, it's <b>wet</b>.")
THOUGHT = says("assistant", "No.", reasoning_content="It was\ndry.", thinking="It was\ndry.")
RESULT = says("tool", '{"rain": true}', tool_call_id="abcdefghi", name="weather")
ROWS = [
    {"messages": [QUESTION, ANSWER]},
    {"messages": [says("system", "Be brief."), QUESTION, ANSWER, says("user", "And now?"), ANSWER]},
    {"messages": [QUESTION, THOUGHT, says("user", "Sure?"), THOUGHT]},
    {"messages": [QUESTION, says("assistant", "<think>\nHm.\n</think>\n\nNo."), QUESTION, ANSWER]},
    {"messages": [QUESTION, says("assistant", "", tool_calls=[CALL]), RESULT, ANSWER], "tools": [WEATHER]},
    {
        "messages": [says("system", "Help."), QUESTION, THOUGHT | {"tool_calls": [CALL, CALL]}],
        "tools": [WEATHER],
    },
]
OUR_FAMILIES = re.compile(
    r"(llama3|qwen2|qwen3(?!_\d)|smollm2|tinyllama|mistral(?!_large|_medium)|phi|gemma3|deepseek_r1)"
)
MARK = re.compile(
    r"<[|｜][^\s'\"<>]+[|｜]>|</?s>|\[/?[A-Z_]{4,}\]|<(?:start|end)_of_turn>|<\|[a-z_]+>|<[a-z_]+\|>"
)


def save_tokenizer(work, transformers, template):
    """Its tokens are the bytes and the template's marks."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
    backend.add_special_tokens(sorted({"<s>", "</s>", *MARK.findall(template)}))
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=template
    )
    tokenizer.save_pretrained(work.path / "model")
    return tokenizer


def tokenized(work, rows, *flags, code=0):
    file = write_lines(work.path / "rows.jsonl", rows)
    return work.command("tokenize", file, "--tokenizer", "model", "--json", *flags, code=code)


def rendered(tokenizer, row, **options):
    """Returns None if the template refuses the row."""
    try:
        return tokenizer.apply_chat_template(row["messages"], tools=row.get("tools"), **options)
    except Exception:
        return None


def learned_texts(tokenizer, ids, marks):
    runs = "".join(map(str, marks))
    return [tokenizer.decode(ids[run.start() : run.end()]) for run in re.finditer("1+", runs)]


@pytest.fixture
def published(transformers):
    package = importlib.util.find_spec("trl")
    files = sorted(Path(package.origin).parent.glob("chat_templates/*.jinja")) if package else []
    if len(files) < 100:
        pytest.skip("needs trl with its chat templates")
    return {file.stem: file.read_text() for file in files}


@pytest.mark.unsanitized
def test_published_templates_give_the_text_and_the_mask_of_transformers(work, transformers, published):
    compared = 0
    for name, template in published.items():
        tokenizer = save_tokenizer(work, transformers, template)
        marks = {"return_assistant_tokens_mask": bool(re.search(r"{%-? generation", template))}
        theirs = [(row, rendered(tokenizer, row, return_dict=True, **marks)) for row in ROWS]
        theirs = [(row, result) for row, result in theirs if result is not None]
        if not theirs:
            continue
        ours = tokenized(work, [row for row, _ in theirs]).json
        for (_, expected), ids, learned in zip(theirs, ours["ids"], ours["learned"], strict=True):
            assert tokenizer.decode(ids) == tokenizer.decode(expected["input_ids"]), name
            assert ids == expected["input_ids"], name
            assert learned == expected.get("assistant_masks", learned), name
            compared += 1
    assert compared > 5 * len(published)


@pytest.mark.unsanitized
def test_answers_are_found_where_a_marked_copy_of_the_template_has_them(work, transformers, published):
    """The copies may also mark line breaks around an answer, and Phi-3's marks its second end token."""
    compared = 0
    for name in filter(OUR_FAMILIES.match, published):
        if (marked := published.get(f"{name}_training")) is None:
            continue
        tokenizer = save_tokenizer(work, transformers, published[name])
        options = {"chat_template": marked, "return_dict": True, "return_assistant_tokens_mask": True}
        pairs = [(row, rendered(tokenizer, row, **options)) for row in ROWS if rendered(tokenizer, row)]
        ours = tokenized(work, [row for row, _ in pairs]).json
        for (_, theirs), ids, learned in zip(pairs, ours["ids"], ours["learned"], strict=True):
            if theirs is None or ids != theirs["input_ids"]:
                continue
            expected = learned_texts(tokenizer, ids, theirs["assistant_masks"])
            expected = [re.sub(r"(<\|end\|>)\n?</s>$", r"\1", text).strip() for text in expected]
            assert [text.strip() for text in learned_texts(tokenizer, ids, learned)] == expected, name
            compared += 1
    assert compared > 100


STATEMENTS = [
    "  {% if 1 %}\n a\n\t{% endif %}\n  {{ 1 }}\n {%+ if 1 +%}\nb {#- c #}\n "
    "{# d -#}\n e{% endif -%}\n\n f\r\n",
    "a {% if 1 %} {% endif %} {{- ' }} ' -}} \u00a0b { c } {{ {'a': {'b': 1}} }}",
    "{% set a = 1 %}{% for i in [1, 2] %}{{ a }}{% set a = a + i %}{{ a }}{% endfor %}{{ a }}{{ i }}",
    "{% set n = namespace(a=0) %}{% for i in range(9) if i % 2 %}{% if i == 3 %}{% continue %}"
    "{% elif i > 6 %}{% break %}{% endif %}{% set n.a = n.a + i %}"
    "{{ loop.index }}/{{ loop.length }} {% endfor %}{{ n.a }}",
    "{% for a, (b, c) in [(1, 'xy'), (2, 'zw')] %}"
    "{{ a, b, c, loop.previtem, loop.revindex, loop.last }}{% endfor %}",
    "{% for i in [] %}a{% else %}b{% endfor %}{% for i in [1] %}{% break %}{% else %}c{% endfor %}",
    "{% macro f(n, s='-', t=s) %}{% set z = n %}{{ n ~ t ~ g }}{{ f(n - 1, t='+') if n }}{% endmacro %}"
    "{% set g = 7 %}{{ f(2) | upper }}{{ z }}",
    "{% set a, b = 1, 2 %}{% set c %} {% set a = 5 %}{{ a }} {% endset %}{{ [a, b, c] }}",
    "{% set once = [1, 2, 3] | select %}{{ once | first }}{{ once | list }}{{ once | list }}",
]


def test_each_construct_gives_the_text_of_jinja(work, transformers):
    for template in [Path(__file__).with_name("expressions.jinja").read_text(), *STATEMENTS]:
        tokenizer = save_tokenizer(work, transformers, template)
        (ids,) = tokenized(work, ROWS[:1]).json["ids"]
        expected = tokenizer.apply_chat_template(ROWS[0]["messages"], tokenize=False)
        assert tokenizer.decode(ids).split("\n") == expected.split("\n")


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("a\n{% include '/etc/hostname' %}", "line 2 uses the tag 'include', which gputrain lacks"),
        ("{{ messages | batch(2) }}", "the filter 'batch'"),
        ("{{ 'a'.zfill(2) }}", "the method 'zfill'"),
        ("{{ '%s' % 1 }}", "formatting with %"),
        ("{{ ''.__class__.__mro__ }}", "the undefined '__class__'"),
        ("{{ messages.append(1) }}", "calls the undefined 'append'"),
        ("{{ messages | select }}", "writes an iterator as text"),
        ("{{ 9223372036854775807 + 1 }}", "beyond 64 bits"),
        ("{% if 1 %}", "ends within a block"),
        ("{{ raise_exception('Roles must alternate') }}", "says: Roles must alternate"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "nested deeper than the limit"),
        ("{{ " + "(" * 5000 + " }}", "nested deeper than the limit"),
        ("{{ 1" + " + 1" * 5000 + " }}", "nested deeper than the limit"),
        (
            "{% set n = namespace(a=1) %}{% for i in range(99) %}{% set n.a = [n.a] %}{% endfor %}",
            "limit of 64",
        ),
        (
            "{% set n = namespace(a='a') %}{% for i in range(99) %}{% set n.a = n.a + n.a %}{% endfor %}",
            "longer than the limit",
        ),
        pytest.param(
            "{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}",
            "20 million steps",
            marks=pytest.mark.unsanitized,
        ),
    ],
    ids=lambda value: value[:30],
)
def test_a_template_that_lacks_support_or_passes_a_limit_is_refused_by_name(work, template, cause):
    (work.path / "t.jinja").write_text(template)
    file = write_lines(work.path / "rows.jsonl", ROWS[:1])
    flags = ["--tokenizer", "bytes", "--set", "data.chat_format=t.jinja"]
    error = work.command("tokenize", file, *flags, code=2).err
    assert "rows.jsonl, line 1," in error and cause in error


def test_an_unmarked_template_that_goes_by_index_has_its_answers_learned(work, transformers):
    template = (
        "{% for i in range(messages | length) %}"
        "{{ '### Bot: ' if messages[i].role == 'assistant' else '### You: ' }}"
        "{{ messages[i].content }}{{ eos_token if messages[i].role == 'assistant' }}\n{% endfor %}"
        "{{ '### Bot: ' if add_generation_prompt }}"
    )
    tokenizer = save_tokenizer(work, transformers, template)
    answers = [says("assistant", "One."), says("assistant", "Bah.", weight=0), says("assistant", "")]
    ours = tokenized(work, [{"messages": [turn for answer in answers for turn in (QUESTION, answer)]}]).json
    assert learned_texts(tokenizer, ours["ids"][0], ours["learned"][0]) == ["One.</s>", "</s>"]


def test_each_marked_answer_follows_its_own_weight(work, transformers):
    template = "{% for m in messages %}{% generation %}{{ m.content }}</s>{% endgeneration %}{% endfor %}"
    tokenizer = save_tokenizer(work, transformers, template)
    answers = [("", False), ("a", True), ("b", False), ("", True), ("c", False), ("d", True)]
    ours = tokenized(
        work, [{"messages": [says("assistant", text, loss=loss) for text, loss in answers]}]
    ).json
    assert learned_texts(tokenizer, ours["ids"][0], ours["learned"][0]) == ["a</s>", "</s>", "d</s>"]


@pytest.mark.parametrize(
    ("addition", "closing", "expected"),
    [
        ("' /think' if loop.last and add_generation_prompt", "", "A<|end|>"),
        ("''", "{{ eos_token }}", "A(end)"),
    ],
)
def test_an_answer_is_found_although_the_last_turn_is_written_differently(
    work, transformers, addition, closing, expected
):
    template = "{% for m in messages %}({{ m.role }}) {{ m.content }}{{ ADDITION }}MARK {% endfor %}"
    template += (
        "{{ '(assistant) ' if add_generation_prompt }}{% if not add_generation_prompt %}CLOSING{% endif %}"
    )
    template = (
        template.replace("ADDITION", addition).replace("MARK", expected[1:]).replace("CLOSING", closing)
    )
    tokenizer = save_tokenizer(work, transformers, template)
    ours = tokenized(work, [{"messages": [QUESTION, says("assistant", "A"), QUESTION]}]).json
    assert learned_texts(tokenizer, ours["ids"][0], ours["learned"][0]) == [expected]


def test_parts_and_arguments_in_a_string_reach_a_template_in_the_form_that_it_takes(
    work, transformers, published
):
    as_string = CALL | {
        "function": CALL["function"] | {"arguments": json.dumps(ARGUMENTS, ensure_ascii=False)}
    }
    parts = [{"type": "text", "text": "Is it "}, {"type": "text", "text": "wet?"}]
    plain = [says("user", "Is it wet?"), says("assistant", "", tool_calls=[CALL])]
    other = [says("user", parts, tool_calls=None), says("assistant", None, tool_calls=[as_string])]
    for name in "qwen2_5", "qwen3", "llama3_1":
        save_tokenizer(work, transformers, published[name])
        first, second = tokenized(work, [{"messages": plain}, {"messages": other}]).json["ids"]
        assert first == second


def test_the_template_gets_options_the_date_and_its_variant_for_tools(work, transformers):
    template = "{{ [on, n, word, strftime_now('%Y-%m-%d %A')] }}{{ messages[0].content }}"
    tokenizer = save_tokenizer(work, transformers, template)
    tokenizer.chat_template = {"default": template, "tool_use": "{{ tools | length }} tool"}
    tokenizer.save_pretrained(work.path / "model")
    rows = [ROWS[0], ROWS[0] | {"chat_template_kwargs": {"n": 0.5}}, ROWS[4]]
    days = [datetime.date.today()]
    ours = tokenized(work, rows, "--set", "data.template_options={on: false, n: 3, word: '3'}").json["ids"]
    days = [day.strftime("%Y-%m-%d %A") for day in [*days, datetime.date.today()]]
    texts = [tokenizer.decode(ids).removesuffix(QUESTION["content"]) for ids in ours]
    assert texts in [[str([False, 3, "3", day]), str([False, 0.5, "3", day]), "1 tool"] for day in days]
    assert "does not use" in tokenized(work, rows, "--set", "data.template_options={typo: 1}", code=2).err
