"""What stopwhen raises."""

from __future__ import annotations


class StopwhenError(Exception):
    """A request, or the loading of a model, failed.

    Attributes:
        text: The output up to the failure.
        param: The parameter at fault, such as ``stop_when[1].pattern``.
        code: A stable name for the cause, such as ``context_length_exceeded``.
        status: The HTTP status that the server answers with.
        retry_after: The seconds that a remote server said to wait, if it said.
    """

    status = 500

    def __init__(
        self,
        message: str,
        *,
        param: str | None = None,
        code: str | None = None,
        status: int | None = None,
        text: str = "",
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.param = param
        self.code = code
        self.text = text
        self.retry_after = retry_after
        if status is not None:
            self.status = status

    def __str__(self) -> str:
        return f"{self.param}: {self.message}" if self.param else self.message


class RequestError(StopwhenError, ValueError):
    """The caller asked for something that is malformed, unsupported or past a limit."""

    status = 400


class ModelError(StopwhenError):
    """A model could not be found, converted or loaded."""


class EngineError(StopwhenError):
    """The engine is busy, out of reach or broken."""

    status = 503


def unsupported(param: str, message: str) -> RequestError:
    """The error for a parameter that the engine, or its model, cannot honour."""
    return RequestError(message, param=param, code="unsupported_parameter")


def busy(message: str, code: str = "server_busy") -> EngineError:
    """The error for a request that there is no room for at the moment."""
    return EngineError(f"{message}; try again shortly", code=code, status=429)


def forked() -> EngineError:
    """The error for a model whose threads were left behind in the parent process."""
    return EngineError(
        "this model was opened before the process forked, and cannot be used in the child; open it "
        "inside each worker, or share one between threads, whose requests are batched"
    )


def forget_frames(error: BaseException) -> None:
    """Drop the tracebacks of an error that has been dealt with, and of its causes.

    They hold the frames, which hold the request and often the error itself. Such a cycle would
    keep its memory until the next full collection.
    """
    causes: list[BaseException | None] = [error]
    while causes:
        if cause := causes.pop():
            causes += [cause.__cause__, cause.__context__]
            cause.__traceback__ = cause.__cause__ = cause.__context__ = None
