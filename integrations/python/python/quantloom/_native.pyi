from collections.abc import Callable
from os import PathLike

_View = tuple[int, int]

def format(name: str, /) -> tuple[str, int, int]: ...

class File:
    def __init__(self, path: str | PathLike[str], /) -> None: ...
    def names(self) -> list[str]: ...
    def read(self, name: str, /) -> tuple[str, list[int], bytearray]: ...
    def integer(self, key: str, /) -> int | None: ...
    def string(self, key: str, /) -> str | None: ...

class Weights: ...

class Device:
    name: str
    is_hardware: bool
    def __init__(self, name: str, gpu: int | None, /) -> None: ...
    def weights(
        self, stream: int | None, format: str, shape: tuple[int | None, int, int], view: _View, /
    ) -> Weights: ...
    def gather(
        self, stream: int | None, table: Weights, ids: tuple[_View, int] | None, output: _View, dtype: str, /
    ) -> None: ...
    def layer(
        self,
        stream: int | None,
        tensor: tuple[Weights, _View | None],
        gate: tuple[Weights, _View | None, str, float | None] | None,
        input: tuple[_View, int, int],
        routing: tuple[_View, int, bool] | None,
        output: _View,
        dtype: str,
        order: str,
        scratch: Callable[[int], int] | None,
        /,
    ) -> None: ...
    def take_bad_id(self) -> bool: ...
