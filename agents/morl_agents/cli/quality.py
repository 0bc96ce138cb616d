"""How good a learned answer is: what is certified, and beside it what is estimated."""

import math
from typing import TYPE_CHECKING, Any

import morl_agents as ma
from morl_agents.cli.output import text_of
from morl_envs._support.arrays import Floats, Ints

if TYPE_CHECKING:
    from morl_agents.runs.run import Run

_ESTIMATE = "(an estimate, not a bound)"


def facts(run: "Run") -> dict[str, Any]:
    """For every preference at once, as JSON."""

    def described(certificate: Any) -> dict[str, Any] | None:
        if not isinstance(certificate, ma.Certificate) or math.isinf(certificate.gap):
            return None
        keys = ("gap", "delta", "informative", "assumptions")
        return {key: getattr(certificate, key) for key in keys}

    return {
        "certificate": described(run.certificate),
        "observed_certificate": described(run.observed_certificate),
        "estimated_loss": run.estimated_loss,
    }


def lines(run: "Run") -> list[str]:
    """The same for people, with the tighter bound first."""
    plain, best = run.certificate, run.observed_certificate or run.certificate
    estimate = f"Estimated loss: {run.estimated_loss:.3g} for the worst preference {_ESTIMATE}."
    if not isinstance(best, ma.Certificate):
        return [estimate, _missing(best)]
    scope = "every weighted sum" if run.notes.pareto else "every preference"
    found = [f"Certified gap: {best.gap:.4g} for {scope}{_chance(best)}"]
    found += _assumptions(best)
    if best is not plain:
        without = "there is no bound"
        if isinstance(plain, ma.Certificate):
            without = f"it is {plain.gap:.4g}" + ", which says nothing" * (not plain.informative)
        found.insert(2, f"    (without that {without})")
    if not best.informative:
        found += [
            "That says nothing: the best and the worst policy seem to differ by less.",
            "  morl query --preference bounds the loss for one preference, often far better.",
            f"  What narrows the gap: {', '.join(_remedies(run))}.",
        ]
    return [*found, estimate]


def of_preference(run: "Run", w: Floats, policy: Ints) -> tuple[dict[str, Any], list[str]]:
    """JSON and lines for one preference, which never need the costly gap."""
    assert run.agent is not None
    plain, observed = run.certificate, run.assuming_observed
    found: dict[str, Any] = {"estimated_loss": float(run.agent.estimated_loss(w))}
    estimate = f"Estimated loss: {found['estimated_loss']:.3g} {_ESTIMATE}."
    best, prefix = None, ""
    for key, certificate in (("", plain), ("observed_", observed)):
        if isinstance(certificate, ma.Certificate):
            found[f"{key}loss"] = certificate.loss(w, policy=policy)
            found[f"{key}interval"] = certificate.interval(w, policy=policy)
            if best is None or found["observed_loss"] < found["loss"]:
                best, prefix = certificate, key
    if best is None:
        return found, [estimate, _missing(plain)]
    loss, (lower, upper) = found[f"{prefix}loss"], found[f"{prefix}interval"]
    claim = f"at most {loss:.4g} for this preference" if loss else "0, so this policy is optimal"
    said = [f"Certified loss: {claim}{_chance(best)}", *_assumptions(best)]
    if prefix and "loss" in found:
        said.insert(2, f"    (without that it is at most {found['loss']:.4g})")
    said.append(
        f"Certified interval: {text_of(lower)} to {text_of(upper)} holds the true value of this "
        "policy and of the best one."
    )
    return found, [*said, estimate]


def _chance(certificate: "ma.Certificate") -> str:
    return f", with probability {1 - certificate.delta:g}."


def _assumptions(certificate: "ma.Certificate") -> list[str]:
    """One a line. The one that the command made for the user goes first."""
    texts = sorted(certificate.assumptions, key=lambda text: text != certificate.observed_note)
    return [f"  assumes {text_of(text)}" for text in texts]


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
        "more rows" if run.log else "more samples (--epsilon E draws enough)": True,
        "--observed with --epsilon": run.observed_certificate is not None,
        "--logged-actions-only": run.log and not run.notes.logged_actions_only,
        "--deterministic": not assumed.deterministic and run.observed_certificate is None,
        "--return-bounds": assumed.return_bounds is None,
    }
    return [remedy for remedy, helps in untried.items() if helps]
