"""What a family of operators sees of one ONNX node."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lipjax.errors import LipjaxError
from lipjax.verifier.graph import Builder, Tensor
from lipjax.verifier.operators.moves import constant

Value = Tensor | np.ndarray
"""What depends on the network's input, or a constant."""

REQUIRED: Any = object()


@dataclass
class Call:
    """An attribute that no reader asks for stays in `unread`, and the node is then refused."""

    builder: Builder
    inputs: list[Value | None]
    unread: dict[str, Any]
    opset: int
    n_outputs: int
    kinds: Sequence[Any] = ()
    """The type of each input."""
    kind: Any = None
    """That of the outputs, where it is not the first input's."""

    def __post_init__(self) -> None:
        self.attributes = dict(self.unread)

    def lifted(self, value: Any) -> Tensor:
        return value if isinstance(value, Tensor) else constant(self.builder, value)

    def attribute(self, name: str, default: Any = REQUIRED) -> Any:
        value = self.unread.pop(name, default)
        if value is REQUIRED:
            raise LipjaxError(f"the attribute {name} is missing")
        return value.decode() if isinstance(value, bytes) else value

    def require(self, name: str, *allowed: Any) -> Any:
        """An attribute of which only some values are supported. The first is its default."""
        value = self.attribute(name, allowed[0])
        if value not in allowed:
            raise LipjaxError(f"{name}={value!r} is not supported")
        return value

    def tensor(self, position: int = 0) -> Tensor:
        value = self.inputs[position]
        if not isinstance(value, Tensor):
            raise LipjaxError(f"input {position} must be the one that depends on the network's input")
        return value

    def constant(self, position: int, default: Any = REQUIRED) -> Any:
        value = self.inputs[position] if position < len(self.inputs) else None
        if isinstance(value, Tensor) or (value is None and default is REQUIRED):
            raise LipjaxError(f"input {position} must be a constant")
        return default if value is None else value

    def setting(self, name: str, position: int, default: Any = REQUIRED) -> Any:
        """What older opsets give as an attribute and newer ones as an input."""
        return self.attribute(name) if name in self.unread else self.constant(position, default)


Reader = Callable[[Call], Value | list[Tensor]]
