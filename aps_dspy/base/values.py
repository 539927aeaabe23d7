"""Frozen values that come back from JSON exactly."""

from base64 import b64encode
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Base64Bytes, BaseModel, ConfigDict, model_validator

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]


class Frozen(BaseModel):
    """A fitted value: it never changes, and comes back from JSON exactly."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def changed(self, **changes: Any) -> Self:
        """A copy with some fields replaced."""
        return self.model_copy(update=changes)

    def __setstate__(self, state: dict[Any, Any]) -> None:
        """Fields that were added since a pickle was written get their defaults."""
        values = dict(state["__dict__"])
        for name, field in type(self).model_fields.items():
            if name not in values and not field.is_required():
                values[name] = field.get_default(call_default_factory=True, validated_data=values)
        super().__setstate__(state | {"__dict__": values})


class Matrix(Frozen):
    """A float32 matrix that is saved as base64."""

    shape: tuple[int, int]
    data: Base64Bytes

    @classmethod
    def of(cls, values: Floats) -> Self:
        return cls(shape=values.shape, data=b64encode(values.astype("<f4").tobytes()))

    @property
    def array(self) -> NDArray[np.float32]:
        return np.frombuffer(self.data, dtype="<f4").reshape(self.shape)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not np.isfinite(self.array).all():
            raise ValueError("weights must be finite")
        return self
