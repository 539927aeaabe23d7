"""Train the transformer evaluator on preference pairs. This module imports torch."""

import tempfile
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    PrinterCallback,
    Trainer,
    TrainingArguments,
    set_seed,
)

from aps_dspy.base.values import Floats
from aps_dspy.evaluators.preferences import preference_pairs
from aps_dspy.inputs.encoder import clip
from aps_dspy.outcomes.table import OutcomeTable

if TYPE_CHECKING:
    from aps_dspy.evaluators.transformer import TransformerEvaluator


def preference_loss(good: torch.Tensor, bad: torch.Tensor, margin: float = 0.0) -> torch.Tensor:
    """Bradley-Terry with a margin, for each pair."""
    return torch.nn.functional.softplus(margin - (good - bad))


def train(settings: "TransformerEvaluator", table: OutcomeTable, seed: int) -> tuple[Any, Any]:
    set_seed(seed)
    model, tokenizer = pretrained(settings.model)
    pairs = preference_pairs(table.scores)
    # Each input weighs the same, however many pairs it has.
    weights = 1 / np.bincount(pairs[:, 0])[pairs[:, 0]]
    dataset = list(zip(pairs.tolist(), (weights / weights.mean()).tolist(), strict=True))

    def collate(batch: list[tuple[list[int], float]]) -> dict[str, Any]:
        texts = [table.inputs[pair[0]] for pair, _ in batch] * 2
        prompts = [table.prompts[pair[side]] for side in (1, 2) for pair, _ in batch]
        labels = torch.tensor([weight for _, weight in batch])
        return {**encode(tokenizer, texts, prompts, settings.max_length), "labels": labels}

    def loss(outputs: Any, weights: torch.Tensor, num_items_in_batch: Any = None) -> torch.Tensor:
        good, bad = outputs.logits[:, 0].chunk(2)
        return (weights * preference_loss(good, bad, settings.margin)).mean()

    with tempfile.TemporaryDirectory() as scratch:
        arguments = TrainingArguments(
            output_dir=scratch,
            num_train_epochs=settings.epochs,
            per_device_train_batch_size=settings.batch_size,
            learning_rate=settings.learning_rate,
            adam_beta1=settings.betas[0],
            adam_beta2=settings.betas[1],
            weight_decay=settings.weight_decay,
            seed=seed,
            save_strategy="no",
            logging_strategy="no",
            report_to="none",
            remove_unused_columns=False,
            dataloader_pin_memory=False,
        )
        trainer = Trainer(
            model, arguments, data_collator=collate, train_dataset=dataset, compute_loss_func=loss
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    return model, tokenizer


def pretrained(name: str, **options: Any) -> tuple[Any, Any]:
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
        [clip(text, 4 * max_length) for text in texts],
        [f"\nPrompt: {prompt}" for prompt in prompts],
        truncation=True,
        max_length=max_length,
        padding=True,
        return_tensors="pt",
    )


@torch.inference_mode()
def score_pairs(model: Any, tokenizer: Any, text: str, prompts: Sequence[str], max_length: int) -> Floats:
    batch = encode(tokenizer, [text] * len(prompts), prompts, max_length).to(model.device)
    return model(**batch).logits[:, 0].cpu().double().numpy()
