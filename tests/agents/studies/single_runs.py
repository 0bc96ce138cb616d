"""Single runs in this process, without a study around them."""

from morl_agents.studies.plan import make_scorer
from morl_agents.studies.running import run_trial
from morl_agents.studies.spec import EnvironmentSpec
from morl_agents.studies.trial import Trial


def scorer_of(**keys):
    return make_scorer(EnvironmentSpec(**keys))


def trial_of(
    agent,
    *,
    checkpoints=(10,),
    seed=0,
    cpu_limit=None,
    known_rewards=False,
    pareto=False,
    **settings,
):
    return Trial(agent, settings, known_rewards, seed, list(checkpoints), cpu_limit, pareto)


def run(scorer, agent, *, may_fail=False, **terms):
    record = run_trial(scorer, trial_of(agent, **terms))
    assert may_fail or "error" not in record, record["traceback"]
    return record
