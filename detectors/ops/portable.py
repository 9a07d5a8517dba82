"""Tracing for another runtime, which has its own convolution, NMS and RoI ops."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any

StandIns = Mapping[str, Callable[..., Any]]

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


def replaceable[**Arguments, Result](
    op: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """A stand-in gets all of the op's arguments, by position."""

    @wraps(op)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        if not (stand_in := (_stand_ins.get() or {}).get(op.__name__)):
            return op(*arguments, **options)
        bound = inspect.signature(op).bind(*arguments, **options)
        bound.apply_defaults()
        return stand_in(*bound.args)

    return call
