"""How the transformer evaluator is trained. Unlike the training itself, this needs no torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TrainingSettings:
    """The defaults are the paper's, but for the learning rate, margin and length, which it doesn't give.

    Attributes:
        model: A checkpoint's name on the Hugging Face hub, or its folder.
        epochs: Passes over all the pairs of a good and a bad prompt.
        batch_size: Pairs in one step.
        learning_rate, betas, weight_decay: AdamW's settings. The rate is constant.
        margin: How far a good prompt should score above a bad one.
        max_length: The most tokens of an input and a prompt together.
    """

    model: str = "facebook/opt-125m"
    epochs: int = 30
    batch_size: int = 16
    learning_rate: float = 1e-5
    betas: tuple[float, float] = (0.9, 0.95)
    weight_decay: float = 0.1
    margin: float = 0.0
    max_length: int = 512
