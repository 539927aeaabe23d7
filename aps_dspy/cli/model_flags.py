"""From the model flags to LMs, their prices and an adapter."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Self

import dspy
from cyclopts import Parameter
from dspy.adapters import Prompt

from aps_dspy.base.errors import APSError
from aps_dspy.cli.model_spec import (
    KEY_VARIABLE,
    ModelSpec,
    is_listed,
    key_variable_of,
    provider_of,
    takes_temperature,
)
from aps_dspy.cli.terminal import Repeated
from aps_dspy.models.adapter import PlainAdapter
from aps_dspy.models.local import DEFAULT_MAX_TOKENS, DEFAULT_MODEL
from aps_dspy.recipe import AdapterName, Temperature
from aps_dspy.spending.prices import Prices

ADAPTERS = {"plain": PlainAdapter, "xml": dspy.XMLAdapter, "chat": dspy.ChatAdapter, "json": dspy.JSONAdapter}
WRITER = "prompt-model"  # The name of the model that writes prompts, as its key's variable has it.


@dataclass(frozen=True, kw_only=True)
class Models:
    """The LMs of one command, ready to be called."""

    main: dspy.BaseLM
    added: dict[str, dspy.BaseLM]
    writer: dspy.BaseLM | None
    prices: Prices | None
    adapter: dspy.Adapter | None
    threads: int
    specs: dict[str, ModelSpec] = field(repr=False)  # Of the added models.

    def context(self) -> AbstractContextManager[None]:
        """Makes them DSPy's settings."""
        return dspy.context(lm=self.main, adapter=self.adapter, num_threads=self.threads)

    def beside_programs(self, student: dspy.Module) -> Self:
        """Added programs may need DSPy's field markers, which the built-in student's plain requests lack."""
        if not isinstance(self.adapter, PlainAdapter) or not isinstance(student, dspy.Predict):
            return self
        others = dspy.settings.adapter or dspy.XMLAdapter(use_native_function_calling=True)
        return replace(self, adapter=PlainForStudent(student.signature, others))


class PlainForStudent(PlainAdapter):
    """Plain requests for predictors with the student's own fields, and another adapter for the rest."""

    def __init__(self, student: Any, others: dspy.Adapter) -> None:
        super().__init__()
        self.fields, self.others = _fields(student), others

    def __call__(self, lm: Any, lm_kwargs: Any, signature: Any, demos: Any, inputs: Any) -> Any:
        ask = super().__call__ if _fields(signature) == self.fields else self.others
        return ask(lm, lm_kwargs, signature, demos, inputs)

    async def acall(self, lm: Any, lm_kwargs: Any, signature: Any, demos: Any, inputs: Any) -> Any:
        ask = super().acall if _fields(signature) == self.fields else self.others.acall
        return await ask(lm, lm_kwargs, signature, demos, inputs)

    def format(self, signature: Any, demos: list[Any], inputs: dict[str, Any]) -> Prompt:
        lay_out = super().format if _fields(signature) == self.fields else self.others.format
        return lay_out(signature, demos, inputs)


def _fields(signature: Any) -> dict[str, Any]:
    return {name: (f.annotation, f.json_schema_extra.get("desc")) for name, f in signature.fields.items()}


@Parameter(name="*", group="Model")
@dataclass(frozen=True, kw_only=True)
class ModelFlags:
    """Which models answer, and how they are asked."""

    model: str | None = None
    """A hosted model (openai/gpt-4o-mini), one that --api-base serves, or a local Hugging Face one."""
    api_base: str | None = None
    """The address of an OpenAI-compatible server. Its key, if it needs one, goes in APS_API_KEY."""
    price: tuple[float, float] | None = None
    """Dollars for a million input tokens and a million output tokens, where the list price is unknown."""
    add_model: Repeated = ()
    """Another model that may answer, as big=openai/gpt-4o or big=MODEL,api-base=URL,price=0.5/2. The key for
    that address goes in APS_API_KEY_BIG. Repeat it for more."""
    temperature: Annotated[Temperature | None, Parameter(show_choices=False)] = None
    """0 unless the model refuses it. With default, none is sent."""
    max_tokens: int | None = None
    """The longest reply. 1,000, or no limit for a reasoning model."""
    reasoning_effort: str | None = None
    """How much a reasoning model thinks, such as none, low, medium or high. By default the model decides."""
    adapter: AdapterName | None = None
    """How requests are laid out. The default is plain, or DSPy's own with --program."""
    threads: int = 16
    """Calls in flight at once."""
    timeout: float = 600
    """Seconds to wait for a server's reply."""

    def added(self) -> dict[str, ModelSpec]:
        """The models of --add-model by name, as they were typed."""
        return named_models(self.add_model, "--add-model")

    def connect(
        self, own_program: bool, others: Mapping[str, ModelSpec], prompt_model: str | None = None
    ) -> Models:
        """The LMs for --model and for `others`, such as those that are `added`.

        A user's own program keeps the LM and adapter that it configures, unless flags name others.
        """
        if self.threads < 1 or not self.timeout > 0:
            raise APSError("--threads and --timeout must be above zero.")
        main = self._main(own_program)
        specs = {name: self._completed(name, spec) for name, spec in others.items()}
        added = {name: self._lm(spec) for name, spec in specs.items()}
        priced = [(main, self.price), *((added[name], specs[name].price) for name in added)]
        writer = None
        if prompt_model:
            spec = self._writer(prompt_model, specs)
            writer = self._lm(spec)
            priced.append((writer, spec.price))
        keeps_adapter = own_program and not self.adapter
        return Models(
            main=main,
            added=added,
            writer=writer,
            prices=_prices(priced),
            adapter=dspy.settings.adapter if keeps_adapter else ADAPTERS[self.adapter or "plain"](),
            threads=self.threads,
            specs=specs,
        )

    @property
    def _spec(self) -> ModelSpec:
        name = self.model or DEFAULT_MODEL
        asking = self.temperature, self.max_tokens, self.reasoning_effort
        return ModelSpec(name, self.api_base, KEY_VARIABLE, self.price, *asking)

    def _lm(self, spec: ModelSpec) -> dspy.LM:
        return spec.lm(self.threads, self.timeout)

    def _main(self, own_program: bool) -> dspy.BaseLM:
        if self.api_base and not self.model:
            raise APSError("--api-base needs --model, with the name that the server gives the model.")
        own: dspy.BaseLM | None = dspy.settings.lm if own_program else None
        if self.model or not own:
            return self._lm(self._spec)
        changes: dict[str, Any] = {}
        if self.temperature is not None:
            changes["temperature"] = None if self.temperature == "default" else self.temperature
        if self.max_tokens:
            limit = "max_completion_tokens" if "max_completion_tokens" in own.kwargs else "max_tokens"
            changes[limit] = self.max_tokens
        if effort := self._spec.reasoning_effort:
            changes["reasoning_effort"] = effort
        return own.copy(**changes) if changes else own

    def _writer(self, text: str, added: dict[str, ModelSpec]) -> ModelSpec:
        spec = added.get(text) or self._completed(WRITER, ModelSpec.parse(text, "--prompt-model"))
        # A limit that suits short answers would cut prompts short.
        limit = spec.max_tokens
        return replace(spec, max_tokens=limit and max(limit, DEFAULT_MAX_TOKENS))

    def _completed(self, name: str, spec: ModelSpec) -> ModelSpec:
        """A further model, with the address, key and settings that it shares with --model.

        Its own key goes only to an address that was typed for it.
        """
        if spec.api_base:
            spec = replace(spec, key_variable=key_variable_of(name))
            if spec.is_at(self.api_base) and not spec.key:
                spec = replace(spec, key_variable=KEY_VARIABLE)
        elif spec.api_base is None and (
            spec.key_variable == KEY_VARIABLE or self._is_on_main_server(spec.model)
        ):
            spec = replace(spec, api_base=self.api_base, key_variable=KEY_VARIABLE)
        if spec.temperature is None and self.temperature and takes_temperature(spec.model):
            spec = replace(spec, temperature=self.temperature)
        if spec.max_tokens is None and not spec.may_think(spec.model):
            spec = replace(spec, max_tokens=self.max_tokens)
        return spec

    def _is_on_main_server(self, model: str) -> bool:
        """All are at --api-base, but an embedded model, and a provider's that this server doesn't have."""
        if not self.api_base or model.startswith("local/"):
            return False
        if not (provider := provider_of(model)):
            return True
        if served := self._spec.served():
            return model in served or is_listed(model.partition("/")[2], served)
        return provider == provider_of(self._spec.model)


def named_models(texts: Iterable[str], flag: str, taken: Iterable[str] = ()) -> dict[str, ModelSpec]:
    """A name tells which key a model gets, so no two may share one, or one of the names that are `taken`."""
    specs: dict[str, ModelSpec] = {}
    for text in texts:
        name, spec = _named(text, flag)
        if key_variable_of(name) in map(key_variable_of, [*specs, *taken, WRITER]):
            raise APSError(f"Two models are named {name}. Name each, as in {flag} big=MODEL.")
        specs[name] = spec
    return specs


def _named(text: str, flag: str) -> tuple[str, ModelSpec]:
    """`big=MODEL,...` is named big. Without that, a model goes by its own name."""
    first, comma, options = text.partition(",")
    name, _, model = (part.strip() for part in first.partition("="))
    if not name or "://" in name:
        raise APSError(f"{flag} starts with a name and a model, as in big=openai/gpt-4o.")
    return name, ModelSpec.parse(f"{model or name}{comma}{options}", flag)


def _prices(priced: Iterable[tuple[dspy.BaseLM, tuple[float, float] | None]]) -> Prices | None:
    prices: dict[str, tuple[float, float]] = {}
    for lm, price in priced:
        if price and prices.setdefault(lm.model, price) != price:
            raise APSError(
                f"{lm.model} is given two prices, and a price is kept under the model's name. "
                "Serve the two models under different names."
            )
    return prices or None
