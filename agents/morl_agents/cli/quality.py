"""How good a learned answer is: what is certified, and beside it what is estimated."""

import math
from typing import TYPE_CHECKING, Any

import morl_agents as ma
from morl_agents.cli.output import text_of
from morl_envs._support.arrays import Floats, Ints

if TYPE_CHECKING:
    from morl_agents.runs.run import Run


def facts(run: "Run") -> dict[str, Any]:
    """For every preference at once, as JSON."""

    def described(certificate: Any) -> dict[str, Any] | None:
        if not isinstance(certificate, ma.Certificate) or math.isinf(certificate.gap):
            return None
        keys = ("gap", "delta", "informative", "assumptions")
        return {key: getattr(certificate, key) for key in keys}

    return {"certificate": described(run.certificate)}


def lines(run: "Run") -> list[str]:
    """The same for people."""
    certificate = run.certificate
    if not isinstance(certificate, ma.Certificate):
        return [_missing(certificate)]
    remedies = [] if certificate.informative else [f"  What helps: {', '.join(_remedies(run))}."]
    return [str(certificate), *remedies]


def of_preference(run: "Run", w: Floats, policy: Ints) -> tuple[dict[str, Any], list[str]]:
    """JSON and lines for one preference."""
    if not isinstance(certificate := run.certificate, ma.Certificate):
        return {}, lines(run)
    lower, upper = certificate.interval(w, policy=policy)
    claim = f"Certified interval: {text_of(lower)} to {text_of(upper)} holds the true value"
    return {"interval": (lower, upper)}, [f"{claim} of this policy and of the best.", *lines(run)]


def _missing(reason: object) -> str:
    """Why there is no certificate, with the option that would give one."""
    cause, _, cure = str(reason).rpartition("; ")
    option = "--return-bounds" if "return" in cure else "--reward-bounds"
    cure = f"give {option} NAME=LOW,HIGH" if "bounds" in cure else cure
    return f"No certificate: {cause}; {cure}." if cause else f"No certificate: {cure}."


def _remedies(run: "Run") -> list[str]:
    """Those that the user has not tried yet."""
    assert run.agent is not None
    assumed = run.agent.assumptions
    untried = {
        "more rows" if run.log else "more samples (--resume)": True,
        "--logged-actions-only": run.log and not run.notes.logged_actions_only,
        "--deterministic": not assumed.deterministic,
        "--return-bounds": assumed.return_bounds is None,
    }
    return [remedy for remedy, helps in untried.items() if helps]
