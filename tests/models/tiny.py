"""Tiny chat models with random weights, one for each way that a model remembers what it has read."""

import string

import torch
import transformers
from tokenizers import Tokenizer, decoders, models

TEMPLATE = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}"
VOCABULARY = ["<pad>", "<eos>", "<unk>", *string.ascii_lowercase, *" .?[]\n"]
COMMON = {"vocab_size": len(VOCABULARY), "hidden_size": 32, "num_hidden_layers": 2, "eos_token_id": 1}
ATTENTION = {
    "intermediate_size": 64,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
}
ARCHITECTURES = {
    "llama": ATTENTION,
    "gpt2": {"num_attention_heads": 4, "max_position_embeddings": 512},
    "mistral": ATTENTION | {"sliding_window": 40},
    "gemma3_text": ATTENTION
    | {
        "head_dim": 8,
        "query_pre_attn_scalar": 8,
        "sliding_window": 12,
        "layer_types": ["sliding_attention", "full_attention"],
    },
    "qwen3_5_text": ATTENTION
    | {
        "head_dim": 32,
        "layer_types": ["linear_attention", "full_attention"],
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
    },
    "lfm2": ATTENTION | {"layer_types": ["conv", "full_attention"]},
    "mamba": {"state_size": 4},
    "rwkv": {},
}


def tiny_model(folder, architecture="llama", *, template=TEMPLATE, seed=0, **settings):
    """Save a model that reads and writes single letters in `folder`, and return that as its name."""
    letters = Tokenizer(models.BPE({token: i for i, token in enumerate(VOCABULARY)}, [], unk_token="<unk>"))
    letters.decoder = decoders.Fuse()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=letters, eos_token="<eos>", pad_token="<pad>", chat_template=template
    )
    tokenizer.save_pretrained(folder)

    settings = COMMON | {"bos_token_id": None, "pad_token_id": 0} | ARCHITECTURES[architecture] | settings
    config = transformers.AutoConfig.for_model(architecture, tie_word_embeddings=False, **settings)
    torch.manual_seed(seed)
    model = transformers.AutoModelForCausalLM.from_config(config)
    # With weights as small as training starts from, a reply would hardly depend on the request.
    for weights in model.parameters():
        if weights.ndim > 1:
            torch.nn.init.normal_(weights, std=0.3)
    model.save_pretrained(folder)
    return str(folder)
