"""JAX waits for ever on the threads that a fork leaves behind, so a forked worker hands its work to a new process."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from functools import cache
from typing import Any


@cache
def first_process() -> int:
    """The one that first had a model, and so started JAX."""
    return os.getpid()


def is_forked() -> bool:
    return first_process() != os.getpid()


@cache
def _helper(_owner: int) -> Any:
    """It ends when its owner does."""
    line = [sys.executable, "-c", f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import serve; serve()"]
    return subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    helper = _helper(os.getpid())
    pickle.dump((function, arguments), helper.stdin)
    helper.stdin.flush()
    value, error = pickle.load(helper.stdout)
    if error:
        raise error
    return value


def serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What the work prints is no answer.
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        function, arguments = pickle.load(sys.stdin.buffer)
        try:
            answer: Any = function(*arguments), None
        except Exception as error:
            answer = None, error
        pickle.dump(answer, answers)
        answers.flush()
