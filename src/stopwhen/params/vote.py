"""The `vote` parameter: its defaults, and what it does to `n`."""

from __future__ import annotations

from stopwhen.errors import RequestError
from stopwhen.params.model import Params, VoteOptions

#: The `n` of a vote that is given none.
DEFAULT_SAMPLES = 16
#: How many votes ahead an answer has to be, unless `lead` says otherwise.
DEFAULT_LEAD = 4


def complete_vote(params: Params) -> None:
    """Drop a `vote` that is false, or else fill in its `lead` and its `n`."""
    given = params.pop("vote", False)
    if given is False:
        return
    options: VoteOptions = {} if given is True else given
    if not (options.get("key") is None or callable(options["key"])):
        raise RequestError("must be a Python function of the Choice", param="vote.key")
    params["vote"] = {"lead": DEFAULT_LEAD, **options}
    params.setdefault("n", DEFAULT_SAMPLES)


def vote_options(params: Params) -> VoteOptions | None:
    """The options of the vote that parsed parameters ask for, if they ask for one."""
    options = params.get("vote", False)
    return None if isinstance(options, bool) else options


def choices_at_once(params: Params) -> int:
    """How many choices of one prompt begin together: `n`, or the first samples of a vote."""
    n = params.get("n", 1)
    if (options := vote_options(params)) is None:
        return n
    return min(n, options.get("width") or min(options["lead"] or n, n // 2 + 1))
