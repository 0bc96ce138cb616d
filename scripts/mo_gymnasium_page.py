"""Run `morl train` on MO-Gymnasium's environments, and write the tables of docs/mo-gymnasium.md.

Name some environments, or none for all. Rows of others stay as they are.
"""

import argparse
import contextlib
import io
import json
import re
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import gymnasium as gym
import mo_gymnasium as mo_gym
import numpy as np
from scipy import stats

import morl_agents as ma
from morl_agents.cli import main
from morl_agents.cli.environments import default_agent

PAGE = Path(__file__).parents[1] / "docs" / "mo-gymnasium.md"
ROWS = PAGE.with_suffix(".json")
SMALL_BUDGET = ["--steps", "4000", "--effort", "0.15"]
# Measuring a robot's episodes of 1,000 steps would take far longer than that budget.
SHORT_EPISODES = ["--horizon", "150"]
# What an environment is tried with after it has been refused.
CURES = {"water-reservoir-v0": {"normalized_action": True}}
# Each policy plays about so many steps, in 5 to 200 episodes.
STEPS, FEWEST, MOST = 1000, 5, 200
NEGLIGIBLE_DISCOUNT = 1e-3
CONFIDENCE, ROUNDING = 0.99, 0.005

Policy = Callable[[object, int], object]


def play(env: gym.Env, policy: Policy, task) -> np.ndarray:
    """Discounted returns (episodes, d), by a loop that shares no code with the library."""
    returns, steps = [], 0
    while len(returns) < FEWEST or (len(returns) < MOST and steps < STEPS):
        observation, _ = env.reset(seed=10**6 + len(returns))
        total, step, over = 0.0, 0, False
        while not over and step != task.horizon and task.gamma**step > NEGLIGIBLE_DISCOUNT:
            observation, reward, terminated, truncated, _ = env.step(policy(observation, step))
            total = total + task.gamma**step * np.asarray(reward, float)
            step, over = step + 1, terminated or truncated
        returns.append(total)
        steps += step
    return np.array(returns)


def agrees(front, row: int, played: np.ndarray) -> bool:
    """Whether the intervals of a listed return and of independent play overlap."""
    n, listed = len(played), front.returns[row]
    room = stats.t.ppf((1 + CONFIDENCE) / 2, n - 1) * played.std(axis=0, ddof=1) / np.sqrt(n)
    if isinstance(front, ma.MeasuredFront):
        room += np.ptp(front.intervals[row], axis=1) / 2
    room += ROUNDING * np.abs(front.returns).max(axis=0) + 1e-6
    return bool((np.abs(played.mean(axis=0) - listed) <= room).all())


def reference(name: str, env: gym.Env, task) -> tuple[str, np.ndarray]:
    """The best that is known without learning: its name, and the returns (k, d) of its policies."""
    if hasattr(env.unwrapped, "pareto_front"):
        return "its `pareto_front`", np.array(env.unwrapped.pareto_front(task.gamma))
    space = env.action_space
    if isinstance(space, gym.spaces.Discrete):
        label, actions = "one action throughout", range(space.n)
    else:
        label, actions = "the middle action throughout", [(space.low + space.high) / 2]
    policies = [lambda *_, action=action: action for action in actions]
    if "lunar-lander" in name:
        from gymnasium.envs.box2d.lunar_lander import heuristic

        label = f"Gymnasium's heuristic, or {label}"
        policies.append(lambda seen, _: heuristic(env, seen))
    if "mountaincar" in name:
        left, right = (0, 2) if isinstance(space, gym.spaces.Discrete) else (space.low, space.high)
        label = f"pushing with the motion, or {label}"
        policies.append(lambda seen, _: right if seen[1] > 0 else left)
    return label, np.array([play(env, policy, task).mean(axis=0) for policy in policies])


def small_budget(name: str, arguments: dict) -> list[str]:
    """The flags that shrink a neural agent's run. All other agents get their defaults."""
    with contextlib.suppress(ImportError, ValueError):  # The command will say what is wrong.
        if default_agent(env := mo_gym.make(name, **arguments)) == "neural":
            is_robot = "mujoco" in str(env.spec.entry_point) and env.spec.max_episode_steps == 1000
            return SMALL_BUDGET + SHORT_EPISODES if is_robot else SMALL_BUDGET
    return []


def measure(name: str, arguments: dict, quick: bool) -> dict:
    words = ["train", name, *(f"--env-arg={key}={value}" for key, value in arguments.items())]
    if quick:
        words += small_budget(name, arguments)
    row = {"command": " ".join(["morl", *words])}
    with tempfile.TemporaryDirectory() as folder:
        began, errors = time.process_time(), io.StringIO()
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(errors):
            status = main([*words, "--out", folder, "--json"])
        if status == 2:
            message = errors.getvalue().strip().splitlines()[-1].removeprefix("morl: error: ")
            return row | {"refused": message.replace(folder, "OUT")}
        if status:
            raise SystemExit(errors.getvalue())
        seconds = time.process_time() - began
        agent = ma.load(Path(folder) / "agent.npz")

    env, front, d = mo_gym.make(name, **arguments), agent.front(), len(agent.objectives)
    weights = np.vstack([np.eye(d), np.full(d, 1 / d)])
    best = front.best(weights)
    played = {i: play(env, agent.policy(front.weights[i]), agent.task) for i in set(best)}
    utilities = [played[i].mean(axis=0) @ w for i, w in zip(best, weights, strict=True)]
    env.action_space.seed(0)
    random = play(env, lambda *_: env.action_space.sample(), agent.task).mean(axis=0)
    label, known = reference(name, env, agent.task)
    return row | {
        "agent": type(agent).__name__,
        "steps": agent.steps,
        "seconds": round(seconds),
        "policies": len(front),
        "listed": round((front.returns[best] * weights).sum(axis=1).mean(), 4),
        "played": round(np.mean(utilities), 4),
        "confirmed": all(agrees(front, i, returns) for i, returns in played.items()),
        "random": round((weights @ random).mean(), 4),
        "reference": round((weights @ known.T).max(axis=1).mean(), 4),
        "reference_is": label,
    }


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def tables(rows: dict[str, dict]) -> str:
    ran = [row for row in rows.values() if "refused" not in row]
    lines = [
        "| Command | Agent | Steps | CPU s | Policies | Listed | Played | Confirmed | Random "
        "| Reference |",
        "|---" * 10 + "|",
    ]
    for row in ran:
        cells = [f"`{row['command']}`", row["agent"], f"{row['steps']:,}", row["seconds"]]
        cells += [row["policies"], number(row["listed"]), number(row["played"])]
        cells += ["yes" if row["confirmed"] else "**no**", number(row["random"])]
        cells.append(f"{number(row['reference'])}: {row['reference_is']}")
        lines.append(f"| {' | '.join(map(str, cells))} |")
    lines += ["", "## Refused", "", "| Command | Its message |", "|---|---|"]
    for row in rows.values():
        if "refused" in row:
            lines.append(f"| `{row['command']}` | {row['refused'].replace('|', '/')} |")
    return "\n".join(lines)


def record(key: str, row: dict) -> None:
    """Keep a row at once, since all of them take long."""
    rows = json.loads(ROWS.read_text()) if ROWS.exists() else {}
    rows = dict(sorted((rows | {key: row}).items()))
    ROWS.write_text(json.dumps(rows, indent=1) + "\n")
    marked = re.compile(r"(?<=<!-- tables -->\n).*(?=<!-- end -->)", re.DOTALL)
    PAGE.write_text(marked.sub(lambda _: f"\n{tables(rows)}\n\n", PAGE.read_text()))
    print(row, flush=True)


if __name__ == "__main__":
    names = [key for key, spec in gym.registry.items() if "mo_gymnasium" in str(spec.entry_point)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environments", nargs="*")
    parser.add_argument("--quick", action="store_true", help="give the neural agent a small budget")
    options = parser.parse_args()
    if unknown := set(options.environments) - set(names):
        parser.error(f"MO-Gymnasium has no {unknown.pop()}; choose among {', '.join(names)}")
    warnings.simplefilter("ignore")
    for name in options.environments or names:
        record(name, measure(name, {}, options.quick))
        if name in CURES:
            record(f"{name}, cured", measure(name, CURES[name], options.quick))
