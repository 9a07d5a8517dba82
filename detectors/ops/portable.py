"""Tracing for another runtime, which has its own convolution, NMS and RoI ops."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec, TypeVar

StandIns = Mapping[str, Callable[..., Any]]

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_stand_ins: ContextVar[StandIns | None] = ContextVar("stand_ins", default=None)


@contextmanager
def standing_in(functions: StandIns) -> Iterator[None]:
    """In this thread, each op of these names is replaced, and no CPU path is taken."""
    token = _stand_ins.set(functions)
    try:
        yield
    finally:
        _stand_ins.reset(token)


def is_exporting() -> bool:
    return _stand_ins.get() is not None


def replaceable(op: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """A stand-in gets all of the op's arguments, by position."""

    @wraps(op)
    def call(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        if not (stand_in := (_stand_ins.get() or {}).get(op.__name__)):
            return op(*arguments, **options)
        bound = inspect.signature(op).bind(*arguments, **options)
        bound.apply_defaults()
        return stand_in(*bound.args)

    return call
