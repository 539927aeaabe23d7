"""Automatic Prompt Selection for DSPy: a program that picks its prompt, examples and model for each input."""

import lazy_loader

# The names are in __init__.pyi. Loading them on first use keeps `aps --help` and serving quick to start.
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name not in ("baselines", "data")]  # `import *` spares a user's `data`.
