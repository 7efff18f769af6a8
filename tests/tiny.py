"""Real architectures with tiny random weights, saved as folders that transformers loads."""

import json

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from wmbench.data.passages import reserve

CHAT_TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
SHAPE = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}


def tokenizer(size=1024):
    """Byte-level BPE. Id 0 is both the end token and the padding."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=["<|end|>", "<|start|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator([p.continuation for p in reserve()[:100]], trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        eos_token="<|end|>",
        pad_token="<|end|>",
        chat_template=CHAT_TEMPLATE,
    )


def word_tokenizer(size=1024):
    """Every token is a whole word, so any sampled ids encode back to themselves."""
    found = dict.fromkeys(w for p in reserve() for w in p.continuation.split() if w.isalpha())
    pieces = ["<|end|>", "<|start|>", "Ġ?", *(f"Ġ{word}" for word in found)][:size]
    backend = Tokenizer(models.WordLevel({p: i for i, p in enumerate(pieces)}, unk_token="Ġ?"))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(pieces[:2])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        eos_token="<|end|>",
        pad_token="<|end|>",
        chat_template=CHAT_TEMPLATE,
    )


def save(folder, module, words):
    module.save_pretrained(folder)
    words.save_pretrained(folder)
    return str(folder)


def causal(folder, words=None, architecture="llama", seed=0, **settings):
    words = words or word_tokenizer()
    defaults = SHAPE | {
        "vocab_size": len(words),
        "intermediate_size": 64,
        "num_key_value_heads": 2,
        "max_position_embeddings": 1024,
        "initializer_range": 0.2,  # large enough that the context matters
        "bos_token_id": 1,
        "eos_token_id": 0,
        "pad_token_id": 0,
    }
    config = transformers.AutoConfig.for_model(architecture, **(defaults | settings))
    torch.manual_seed(seed)
    return save(folder, transformers.AutoModelForCausalLM.from_config(config), words)


def seq2seq(folder, words=None):
    words = words or word_tokenizer()
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4}
    config = transformers.T5Config(
        vocab_size=len(words), decoder_start_token_id=1, eos_token_id=0, pad_token_id=0, **sizes
    )
    torch.manual_seed(0)
    return save(folder, transformers.T5ForConditionalGeneration(config), words)


def encoder(folder):
    words = word_tokenizer()
    words.chat_template = None
    config = transformers.BertConfig(vocab_size=len(words), intermediate_size=64, **SHAPE)
    torch.manual_seed(0)
    return save(folder, transformers.BertModel(config), words)


def classifier(folder, labels=("contradiction", "neutral", "entailment")):
    words = word_tokenizer()
    config = transformers.BertConfig(
        vocab_size=len(words),
        intermediate_size=64,
        max_position_embeddings=32,
        initializer_range=0.5,
        id2label=dict(enumerate(labels)),
        **SHAPE,
    )
    torch.manual_seed(0)
    return save(folder, transformers.BertForSequenceClassification(config), words)


def sentencepiece_tokenizer(size=700):
    """As Llama 2's: a mark for each space, one before the text, and bytes for what it lacks."""
    backend = Tokenizer(models.BPE(byte_fallback=True))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    fallback = [f"<0x{byte:02X}>" for byte in range(256)]
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=["<|end|>", "<|start|>", *fallback], show_progress=False
    )
    backend.train_from_iterator([p.continuation for p in reserve()[100:200]], trainer)
    layout = json.loads(backend.to_str())
    layout["added_tokens"] = layout["added_tokens"][:2]  # the bytes are ordinary tokens
    backend = Tokenizer.from_str(json.dumps(layout))
    steps = [decoders.Replace("\u2581", " "), decoders.ByteFallback(), decoders.Fuse()]
    backend.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|end|>")
