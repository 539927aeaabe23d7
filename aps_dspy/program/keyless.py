"""A model's settings without the keys in them. After loading, DSPy reads a key from the environment."""

import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit, urlunsplit

import dspy

from aps_dspy.base.errors import APSError
from aps_dspy.spending.faults import SECRET_NAME

ADDRESSES = ("api_base", "base_url", "azure_endpoint")
HEADERS = ("headers", "extra_headers", "default_headers")
# A gateway may take its key in a header of any name, so only these are known to hold none.
PLAIN_HEADERS = {"anthropic-beta", "anthropic-version", "content-type", "openai-beta", "user-agent"}
GROUPS = ("extra_body", "extra_query", "default_query")  # Settings that hold further settings.
CREDENTIALS = re.compile(r"credential|token_provider|cookie|^(auth|client|model_list)$", re.IGNORECASE)
# Narrower than SECRET_NAME, since a user's attribute may well be called `keywords`.
KEY_ATTRIBUTE = re.compile(r"api_?key|secret|password|(access|api|auth)_?token$", re.IGNORECASE)
SHORTEST_KEY = 16  # Shorter ones are placeholders such as "not-needed", which any text may hold.


class KeyRemover:
    """Takes keys out of what is being saved, and remembers them, to check that no copy is left elsewhere."""

    def __init__(self) -> None:
        self._keys: dict[str, str] = {}  # Each key, with the name of the setting that held it.
        self._note(os.environ, SECRET_NAME)
        if isinstance(dspy.settings.lm, dspy.BaseLM):
            self._note(dspy.settings.lm.kwargs, SECRET_NAME)

    def without_keys(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The keyword arguments of an LM, a predictor or an embedder."""
        self._note(settings, SECRET_NAME)
        kept: dict[str, Any] = {}
        for name, value in settings.items():
            if name in ADDRESSES and value:
                kept[name] = _bare_address(str(value))
            elif name in GROUPS and value:
                kept[name] = self.without_keys(value)
            elif name in HEADERS and value:
                self._note(value, SECRET_NAME)
                if plain := {header: value[header] for header in value if header.lower() in PLAIN_HEADERS}:
                    kept[name] = plain
            elif not (SECRET_NAME.search(name) or CREDENTIALS.search(name)):
                kept[name] = value
        return kept

    def note_attributes(self, holder: Any) -> None:
        """The user's own objects are saved whole, so a key in one can only be refused."""
        self._note(getattr(holder, "__dict__", {}), KEY_ATTRIBUTE)

    def check(self, data: bytes) -> None:
        """Raise `APSError` if `data` holds a key that has been seen."""
        for key, name in self._keys.items():
            if key.encode(errors="replace") in data:
                raise APSError(
                    f"The program's own code or attributes hold the key {name}, so it is not saved. "
                    "Read the key from the environment where it is used"
                )

    def _note(self, settings: Mapping[str, Any], secret_name: re.Pattern[str]) -> None:
        for name, value in settings.items():
            key = value.removeprefix("Bearer ") if isinstance(value, str) else ""
            if secret_name.search(name) and len(key) >= SHORTEST_KEY:
                self._keys[key] = name


def _bare_address(address: str) -> str:
    """Without a user, password or query. With no address at all, requests would go to the public host."""
    parts = urlsplit(address)
    return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, "", ""))
