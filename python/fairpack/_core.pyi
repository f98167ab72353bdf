from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

__version__: str

def amount(resource: str, value: object, round_up: bool = True) -> int | float: ...
def seconds(value: object, field: str = "") -> float: ...
def pack(
    sizes: NDArray[np.uint32],
    capacity: NDArray[np.uint32],
    budget: float,
    time_limit: float,
    seed: int,
) -> tuple[int, int, NDArray[np.int64]]: ...
def pack_lower_bound(
    sizes: NDArray[np.uint32], capacity: NDArray[np.uint32], time_limit: float
) -> int: ...
def evaluate_hcl(
    source: str,
    environment: dict[str, Any],
    variable_files: list[str],
    variables: dict[str, Any],
    host: Callable[[str, list[Any]], Any],
) -> Any: ...
