"""Train the transformer evaluator on preference pairs. This module imports torch."""

import sys
import tempfile
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

import numpy as np
import torch
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
    set_seed,
)

from aps_dspy.base.values import Floats
from aps_dspy.evaluators.preferences import pair_weights, preference_pairs
from aps_dspy.inputs.encoder import clip

CHARACTERS_PER_TOKEN = 4


def preference_loss(good: torch.Tensor, bad: torch.Tensor, margin: float = 0.0) -> torch.Tensor:
    """Bradley-Terry with a margin, for each pair."""
    return torch.nn.functional.softplus(margin - (good - bad))


def train(
    settings: Any, texts: Sequence[str], prompts: Sequence[str], scores: Floats, seed: int
) -> tuple[Any, Any]:
    """The trained model and its tokenizer, under a `TransformerEvaluator`'s settings.

    `scores` is texts by prompts.
    """
    set_seed(seed)
    model, tokenizer = pretrained(settings.model)
    pairs = preference_pairs(scores)
    rows = np.unique(pairs[:, 0])
    # One pass scores all of an input's prompts, so a step takes whole inputs with about `batch_size` pairs.
    inputs_per_step = max(round(settings.batch_size * len(rows) / len(pairs)), 1)

    def collate(batch: list[int]) -> dict[str, Any]:
        """Each input with each of its prompts once. The labels are the pairs, by their places."""
        own = pairs[np.isin(pairs[:, 0], batch)]
        cells, places = np.unique(own[:, :1] * len(prompts) + own[:, 1:], return_inverse=True)
        inputs, columns = np.divmod(cells, len(prompts))
        encoded = encode(
            tokenizer, [texts[i] for i in inputs], [prompts[j] for j in columns], settings.max_length
        )
        return {
            **encoded,
            "labels": torch.tensor(np.column_stack([places, pair_weights(own) / len(batch)]).astype("f")),
        }

    def loss(outputs: Any, labels: torch.Tensor, num_items_in_batch: Any = None) -> torch.Tensor:
        good, bad = outputs.logits[:, 0].float()[labels[:, :2].long()].T
        return (labels[:, 2].float() * preference_loss(good, bad, settings.margin)).sum()

    on_gpu = torch.cuda.is_available()
    with tempfile.TemporaryDirectory() as scratch:
        arguments = TrainingArguments(
            output_dir=scratch,
            num_train_epochs=settings.epochs,
            per_device_train_batch_size=inputs_per_step,
            bf16=on_gpu and torch.cuda.is_bf16_supported(),
            fp16=on_gpu and not torch.cuda.is_bf16_supported(),
            learning_rate=settings.learning_rate,
            # The paper has neither the decay nor the clipping that `Trainer` adds by default.
            lr_scheduler_type="constant",
            max_grad_norm=0,
            adam_beta1=settings.betas[0],
            adam_beta2=settings.betas[1],
            weight_decay=settings.weight_decay,  # `Trainer` spares biases and layer norms.
            seed=seed,
            save_strategy="no",
            logging_strategy="no",
            report_to="none",
            remove_unused_columns=False,
            dataloader_pin_memory=False,
        )
        trainer = Trainer(
            model, arguments, data_collator=collate, train_dataset=rows.tolist(), compute_loss_func=loss
        )
        with redirect_stdout(sys.stderr):  # Its timings would land among a command's results.
            trainer.train()
    return model, tokenizer


def pretrained(name: str, **options: Any) -> tuple[Any, Any]:
    """A checkpoint with a head that gives one number, and its tokenizer."""
    tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False, padding_side="right")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model = AutoModelForSequenceClassification.from_pretrained(
        name, num_labels=1, dtype=torch.float32, trust_remote_code=False, **options
    )
    model.config.pad_token_id = tokenizer.pad_token_id
    return model, tokenizer


def encode(tokenizer: Any, texts: Sequence[str], prompts: Sequence[str], max_length: int) -> Any:
    """Truncation shortens the longer side first, so a long input never pushes the prompt out."""
    return tokenizer(
        [clip(text, CHARACTERS_PER_TOKEN * max_length) for text in texts],
        [f"\nPrompt: {prompt}" for prompt in prompts],
        truncation=True,
        max_length=max_length,
        padding=True,
        return_tensors="pt",
    )


@torch.inference_mode()
def score_pairs(model: Any, tokenizer: Any, text: str, prompts: Sequence[str], max_length: int) -> Floats:
    """The score of each prompt for one input."""
    batch = encode(tokenizer, [text] * len(prompts), prompts, max_length).to(model.device)
    return model(**batch).logits[:, 0].cpu().double().numpy()
