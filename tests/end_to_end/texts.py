"""Texts, tokenizers and small language models for the tests of text."""

import copy
import json
import random
import sysconfig
import unicodedata
from pathlib import Path

from conftest import with_random_norms

LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CHATML = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
LLAMA3_CHAT = (
    "{{ bos_token }}{% for m in messages %}{{ '<|start_header_id|>' + m.role + '<|end_header_id|>\n\n'"
    " + m.content | trim + '<|eot_id|>' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|start_header_id|>assistant<|end_header_id|>\n\n' }}{% endif %}"
)
# The words are fixed and short, since tests rely on how many tokens their conversations take.
STEMS = """
    the a of to and in is on that it with for each one your run step card rank model table picture weight
    train learn resume batch loss file folder text token layer node task sweep class mask row column seed
    GPU Slurm C++ PyTorch H200 bf16 1.5× 2,048 --gpus run.yaml it's (see) `eval` [docs] a/b café
"""
WORDS = [stem + ending for stem in STEMS.split() for ending in ("", "s", "ed", "ing", ",", ".", ":", "?")]


def real_text(size):
    """Python's own library is prose and code that every machine with these tests has."""
    text = ""
    for file in sorted(Path(sysconfig.get_path("stdlib")).glob("**/*.py")):
        text += file.read_text("utf-8", "ignore").replace("\0", "")
        if len(text) >= size:
            return text[:size]
    raise AssertionError("Python's library is too small")


def seeded_unicode(seed, count):
    """Returns texts of all scripts. They keep to Unicode 3.2 and emoji, whose classes all libraries share."""
    draw = random.Random(seed)
    assigned = [
        c for c in map(chr, range(1, 0x20000)) if unicodedata.ucd_3_2_0.category(c) not in ("Cn", "Cs")
    ]
    awkward = [*" \t\n\r\x0b\x0c\x1c\x85\xa0\u180e\u2028\u3000\u200d\ufeff'½٣²ſ", "  ", "\r\n", "'s", "'LL"]
    awkward += [
        "e\u0301",
        "\u1112\u1161\u11ab",
        "\u212b",
        "😀",
        "👩‍👩‍👧",
        "12345",
        "<tool>",
        "<|endoftext|>",
        "<|end",
    ]
    pools = [assigned, assigned[:1500], awkward, awkward, WORDS]
    return [
        "".join(draw.choice(draw.choice(pools)) for _ in range(draw.randint(1, 60))) for _ in range(count)
    ]


# The ways in which tokenizers of characters turn spaces into their own mark.
CHARACTER_STYLES = ["llama2", "mistral", "gemma", "split"]
INSTRUCTIONS = (
    "{{ bos_token }}{% for m in messages %}"
    "{{ ' ' + m.content + eos_token if m.role == 'assistant' else '[INST] ' + m.content + ' [/INST]' }}"
    "{% endfor %}"
)


def make_character_tokenizer(transformers, style, size):
    from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    # Training on whole lines gives tokens that reach across spaces.
    trainer = trainers.BpeTrainer(
        vocab_size=size, limit_alphabet=200, max_token_length=12, show_progress=False
    )
    tokenizer.train_from_iterator(
        [*real_text(50 * size).splitlines(), *seeded_unicode(1, size // 10)], trainer
    )
    trained = json.loads(tokenizer.to_str())["model"]
    names = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *trained["vocab"]]
    vocabulary, merges = {name: i for i, name in enumerate(names)}, list(map(tuple, trained["merges"]))
    tokenizer.model = models.BPE(vocabulary, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    if style == "llama2":
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), tokenizer.normalizer])
    elif style == "gemma":
        tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    else:
        tokenizer.normalizer = None
        scheme = "always" if style == "split" else "first"
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=style == "split")
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>", AddedToken("<|endoftext|>", rstrip=True)])
    tokenizer.add_tokens(["<tool>"])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    marks = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": INSTRUCTIONS}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **marks)


def make_tokenizer(transformers, style, size=400):
    """Trains a tokenizer with the settings of Llama 3, of Qwen, or of one of CHARACTER_STYLES."""
    if style in CHARACTER_STYLES:
        return make_character_tokenizer(transformers, style, size)
    from tokenizers import Regex, Tokenizer, decoders, models, normalizers, processors, trainers
    from tokenizers.pre_tokenizers import ByteLevel, Sequence, Split

    is_llama = style == "llama3"
    tokenizer = Tokenizer(models.BPE(ignore_merges=is_llama))
    pattern = LLAMA3_PATTERN if is_llama else LLAMA3_PATTERN.replace("{1,3}", "")
    tokenizer.pre_tokenizer = Sequence([Split(Regex(pattern), "isolated"), ByteLevel(False, use_regex=False)])
    tokenizer.decoder = decoders.ByteLevel()
    if not is_llama:
        tokenizer.normalizer = normalizers.NFC()
    trainer = trainers.BpeTrainer(vocab_size=size, initial_alphabet=ByteLevel.alphabet(), show_progress=False)
    tokenizer.train_from_iterator([real_text(50 * size), *seeded_unicode(1, size // 10)], trainer)
    if is_llama:
        names = ["begin_of_text", "end_of_text", "start_header_id", "end_header_id", "eot_id"]
        tokenizer.add_special_tokens([f"<|{name}|>" for name in names])
        start = ("<|begin_of_text|>", tokenizer.token_to_id("<|begin_of_text|>"))
        tokenizer.post_processor = processors.TemplateProcessing(f"{start[0]} $A", special_tokens=[start])
        marks = {"bos_token": start[0], "eos_token": "<|end_of_text|>", "chat_template": LLAMA3_CHAT}
    else:
        tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
        tokenizer.add_tokens(["<tool>"])
        marks = {"eos_token": "<|endoftext|>", "chat_template": CHATML}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **marks)


SIZES = {"hidden_size": 64, "intermediate_size": 112, "num_hidden_layers": 2, "initializer_range": 0.1}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 400}
GPT2 = {"n_positions": 400, "n_embd": 64, "n_layer": 2, "n_head": 4, "initializer_range": 0.1}
GPT2 |= {"embd_pdrop": 0, "attn_pdrop": 0, "resid_pdrop": 0}
# The model type in transformers: (its config, the style of its tokenizer)
FAMILIES = {
    "llama": (SIZES | {"tie_word_embeddings": True}, "llama3"),
    "qwen2": (SIZES, "qwen"),
    "qwen3": (SIZES | {"head_dim": 32}, "qwen"),
    "gpt2": (GPT2, "qwen"),
    "mistral": (SIZES | {"sliding_window": 11}, "qwen"),
    "phi3": (SIZES | {"sliding_window": 17, "pad_token_id": None, "partial_rotary_factor": 0.5}, "llama3"),
    "gemma3_text": (SIZES | {"head_dim": 16, "sliding_window": 9, "sliding_window_pattern": 2}, "qwen"),
}


def save_base(work, torch, transformers, family="llama"):
    """Writes a random model and its tokenizer to base/, and returns both."""
    options, style = FAMILIES[family]
    tokenizer = make_tokenizer(transformers, style)
    marks = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    config = transformers.AutoConfig.for_model(
        family, vocab_size=len(tokenizer), **marks, **copy.copy(options)
    )
    model = with_random_norms(transformers.AutoModelForCausalLM.from_config(config), torch).eval()
    for part in (model, tokenizer):
        part.save_pretrained(work.path / "base")
    return model, tokenizer


def conversations(count, most_words=6, seed=0):
    draw = random.Random(seed)

    def message(role):
        return {"role": role, "content": " ".join(draw.choices(WORDS, k=draw.randint(1, most_words)))}

    turns = [
        ["system"] * draw.randint(0, 1) + ["user", "assistant"] * draw.randint(1, 2) for _ in range(count)
    ]
    return [list(map(message, roles)) for roles in turns]


def write_lines(file, items):
    file.write_text("".join(json.dumps(item, ensure_ascii=False) + "\n" for item in items))
    return file.name


def chat_ids(tokenizer, messages, **options):
    return tokenizer.apply_chat_template(messages, return_dict=True, **options)["input_ids"]


def labelled(tokenizer, messages):
    """Returns a conversation's tokens, and labels that keep only its answers with their end marks."""
    ids = chat_ids(tokenizer, messages)
    labels = [-100] * len(ids)
    line_breaks = 1 if "<|im_end|>" in tokenizer.chat_template else 0  # ChatML has one after each end mark.
    for i in (i for i, message in enumerate(messages) if message["role"] == "assistant"):
        first = len(chat_ids(tokenizer, messages[:i], add_generation_prompt=True))
        end = len(chat_ids(tokenizer, messages[: i + 1])) - line_breaks
        labels[first:end] = ids[first:end]
    return ids, labels


def answer_loss(torch, model, examples):
    """The model sees each example alone, and every answer token has the same weight."""
    logits = torch.cat([model(input_ids=torch.tensor([ids])).logits[0, :-1] for ids, _ in examples])
    labels = torch.tensor([label for _, labels in examples for label in labels[1:]])
    return torch.nn.functional.cross_entropy(logits, labels)
