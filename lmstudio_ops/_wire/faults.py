"""The one mapping from what LM Studio says to our errors."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from lmstudio_ops._values.errors import (
    AuthError,
    ContextOverflowError,
    InsufficientMemoryError,
    InvalidInputError,
    NotFoundError,
    OpsError,
    ServerError,
    UnreachableError,
    UnsupportedError,
    restated,
)
from lmstudio_ops._values.models import Instance, Model
from lmstudio_ops._values.wording import (
    call,
    either,
    keyword,
    option,
    sentences,
)
from lmstudio_ops._wire.address import GIVE_TOKEN

LOAD_WITH_MORE_CONTEXT = "give it more context by " + call("models.load", replace=True)
_RELOAD_WITH_MORE_CONTEXT = (
    "pass a larger " + option("context_length") + " with " + keyword("reload", True)
)
MORE_CONTEXT = (
    "Shorten the prompt, or " + either(_RELOAD_WITH_MORE_CONTEXT, LOAD_WITH_MORE_CONTEXT) + "."
)
SMALLER_MODEL = "a smaller model" + either(" or " + option("context_length"), "")
SEE_LOG = "See LM Studio's log."
UPDATE = "Update LM Studio."
# What a server without an optional endpoint, or a token without leave to call it, gives.
NOT_OFFERED = (UnsupportedError, AuthError, ServerError, NotFoundError)
_RELOAD_ENGINE = "Unload the model with " + call("models.unload") + ", and try again."
_CARD_MAY_BE_FULL = (
    "The graphics card may be too full for it: unload a model, or use "
    + SMALLER_MODEL
    + f". Otherwise the file may be damaged, or the runtime too old. {SEE_LOG}"
)


class InstanceGoneError(ServerError):
    """The instance was unloaded under a request. Loading it again helps."""


class CrowdedError(ContextOverflowError):
    """Requests outgrew their shared context together. Running fewer at once helps."""


class ChainLostError(ServerError):
    """LM Studio no longer has a stored conversation. Sending the transcript helps."""


class BrokenOffError(ServerError):
    """An answer ended with no reason given. If the context was shared, running alone may help."""


class PassingError(ServerError):
    """The request did not reach the engine. The next one usually does."""


class EngineBrokenError(ServerError):
    """The model's engine has failed, probably until the model is loaded again."""


class QuantizationChangedError(InvalidInputError):
    """A model's key stands for other weights than those that a batch runs on."""


class IdentifierTakenError(ServerError):
    """Another load got to this instance id first."""


_GONE = re.compile(
    r"model (is |was )?unloaded|no models loaded|model has crashed"
    r"|generic\.(specificModelUnloaded|noModelMatchingQuery|identifierNotFound)",
    re.IGNORECASE,
)
_OVERFLOW = re.compile(
    r"greater than the context length|exceeds the available context size"
    r"|cannot truncate prompt|trying to keep the first",
    re.IGNORECASE,
)
_OVERFLOW_NUMBERS = re.compile(
    r"(?:n_keep\W+|request \(|keep the first )(\d{1,12})\D.*?"
    r"(?:n_ctx\W+|context size \(|context length of only )(\d{1,12})"
)
_FULL_MID_ANSWER = re.compile(r"reached context length of (\d{1,12}) tokens", re.IGNORECASE)
_BROKEN = re.compile(r"compute error|fatal exception in the backend", re.IGNORECASE)
_secrets: set[str] = set()
_MISSHAPEN = (
    msgspec.MsgspecError,
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    OverflowError,
    RecursionError,
)


def keep_secret(token: str | None) -> None:
    """Never pass on this token, which a gateway's refusal may repeat in any form of words."""
    if token and len(token) >= 8:  # a shorter one is a placeholder, and part of many words
        _secrets.add(token)


def overflow(tokens: int | None, context_length: int | None) -> ContextOverflowError:
    prompt = f"The prompt of {tokens} tokens" if tokens else "The prompt"
    context = f"context of {context_length} tokens" if context_length else "context"
    return ContextOverflowError(
        f"{prompt} does not fit the model's {context}.",
        MORE_CONTEXT,
        tokens=tokens,
        context_length=context_length,
    )


def outgrown(context_length: int | None) -> ContextOverflowError:
    return ContextOverflowError(
        f"The prompt and its answer outgrew the context of {context_length} tokens.",
        MORE_CONTEXT,
        context_length=context_length,
    )


def within_maximum(
    error: ContextOverflowError, model: Model, instance: Instance
) -> ContextOverflowError:
    """The overflow, with other advice if no load of the model could give it more context."""
    most = model.max_context_length
    if most is None or max(error.tokens or 0, instance.context_length or 0) < most:
        return error
    return ContextOverflowError(
        error.cause + f" The maximum of {model.key} is {most} tokens.",
        "Shorten the prompt, or use a model with a longer context.",
        tokens=error.tokens,
        context_length=error.context_length,
    )


def require_quantization(key: str, wanted: str | None, found: str | None) -> None:
    if wanted and found and found != wanted:
        raise QuantizationChangedError(
            f"{key} is now {found}, and the work was started on {wanted}.",
            f"Choose {wanted} in the app to go on, or start it again to have all of it on {found}.",
        )


def instance_gone(instance_id: str) -> InstanceGoneError:
    return InstanceGoneError(f"{instance_id} was unloaded while it was answering.", "Try again.")


def connection_lost(url: str) -> UnreachableError:
    return UnreachableError(
        f"The connection to LM Studio at {url} was lost.", "Check that it runs, and try again."
    )


def silent(url: str, seconds: float) -> UnreachableError:
    return UnreachableError(
        f"LM Studio at {url} did not answer for {seconds:g} seconds.",
        "Restart it if it has frozen.",
    )


def bad_token(url: str, token: str | None) -> AuthError:
    # LM Studio's own message repeats the start of the token, so it is never passed on.
    return AuthError(
        f"LM Studio at {url} " + ("refused the token." if token else "requires a token."),
        "Create one in LM Studio's server settings, and " + GIVE_TOKEN + ".",
    )


def from_server(error: Any, status: int | None = None) -> OpsError:
    """Classify the `error` of a REST reply, a stream event or a websocket message."""
    fields = error if isinstance(error, dict) else {"message": error}
    said = _quotable(fields, "message", "title", "cause") or "no reason given"
    codes = [fields.get("type"), fields.get("code"), mapping(fields.get("displayData")).get("code")]
    cause, clues = f"LM Studio said: {said.rstrip('.')}.", f"{said} {codes}"
    found = _about_context(clues) or _about_engine(cause, clues)
    if fields.get("param") == "previous_response_id":
        found = ChainLostError(cause, "Try again.")
    found = found or _about_request(cause, clues, status)
    suggestion = _quotable(fields, "suggestion").rstrip(".")
    if not suggestion:
        return found
    return restated(found, advice=sentences(found.advice, f"LM Studio suggests: {suggestion}."))


def _quotable(fields: dict[str, Any], *names: str) -> str:
    """These fields as one short line, without any token."""
    said = " ".join(str(fields[name]) for name in names if fields.get(name))
    said = re.sub(r"sk-lm-\S*", "<token>", said)
    for secret in tuple(_secrets):
        said = said.replace(secret, "<token>")
    return one_line(said[:1000])


def _about_context(clues: str) -> OpsError | None:
    if "context size has been exceeded" in clues.lower():
        return CrowdedError("The prompt and its answer outgrew the model's context.", MORE_CONTEXT)
    full = _FULL_MID_ANSWER.search(clues)
    if full:
        return outgrown(int(full[1]))
    if not _OVERFLOW.search(clues):
        return None
    numbers = _OVERFLOW_NUMBERS.search(clues)
    if numbers:
        return overflow(int(numbers[1]), int(numbers[2]))
    return overflow(None, None)


def _about_engine(cause: str, clues: str) -> OpsError | None:
    """REST gives several of these the status of a bad request."""
    words = clues.lower()
    if "insufficient system resources" in words:
        return InsufficientMemoryError(cause, "Unload a model, or use " + SMALLER_MODEL + ".")
    if "exited before becoming healthy" in words:
        return ServerError(cause, _CARD_MAY_BE_FULL)
    if _GONE.search(clues):
        return InstanceGoneError(cause, "Try again.")
    if "engine protocol" in words and "fetch failed" in words:
        return PassingError(cause, "Its engine may be stuck. " + _RELOAD_ENGINE)
    if _BROKEN.search(clues):
        return EngineBrokenError(cause, "Its engine has failed. " + _RELOAD_ENGINE)
    if "failed to load image" in words:
        return InvalidInputError(cause, "Save the image as PNG or JPEG, which every engine reads.")
    if re.search(r"generic\.(engineDoesNotSupportFeature|missingRuntimeExtension)", clues):
        return UnsupportedError(cause, "Update LM Studio's runtimes, or use another model.")
    return None


def _about_request(cause: str, clues: str, status: int | None) -> OpsError:
    if re.search(r"identifier.*(already (exists|in use)|is taken)", clues, re.IGNORECASE):
        return IdentifierTakenError(cause, "Choose another identifier.")
    if re.search(r"model_not_found|job_not_found|generic\.pathNotFound", clues):
        return NotFoundError(cause, "Check the name.")
    if "Unexpected endpoint" in clues or "not_implemented" in clues:
        return UnsupportedError(cause, UPDATE)
    if status == 403 or "permission denied" in clues.lower():
        return AuthError(cause, "Allow it in LM Studio's server settings, or for this token.")
    if status == 400:
        return InvalidInputError(cause, "Correct the request.")
    return ServerError(cause, SEE_LOG)


@contextmanager
def understanding(what: str) -> Iterator[None]:
    """Turn a reply of the wrong shape into our error."""
    try:
        yield
    except OpsError:
        raise
    except _MISSHAPEN as error:
        detail = f" ({error})" if isinstance(error, msgspec.MsgspecError) else ""
        raise ServerError(
            f"LM Studio sent {what} in a form that this library does not know{detail}.",
            "Update lmstudio-ops and LM Studio.",
        ) from None


def one_line(output: str) -> str:
    """Another program's words, with nothing left in them that a terminal would act on."""
    plain = re.sub(r"\x1b\[[0-9;]*[A-Za-z]", "", output)
    return " ".join("".join(c if c.isprintable() else " " for c in plain).split())


def count(value: Any) -> int | None:
    """A size or a count, or `None` for anything else."""
    if type(value) in (int, float) and 0 <= value < 2**62:
        return int(value)
    return None


def amount(value: Any) -> float | None:
    return float(value) if count(value) is not None else None


def text(value: Any) -> str:
    """Text that must be there. Call it under `understanding`."""
    if not isinstance(value, str):
        raise TypeError
    return value


def word(value: Any) -> str | None:
    return value if isinstance(value, str) else None


def flag(value: Any) -> bool | None:
    return value if isinstance(value, bool) else None


def mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
