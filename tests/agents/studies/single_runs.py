"""Single runs in this process, without a study around them."""

from morl_agents.studies.problem import define_problem
from morl_agents.studies.runner import Run, Trial, isolated, run_trial
from morl_agents.studies.scoring import make_scorer
from morl_agents.studies.spec import EnvironmentSpec


def scorer_of(**keys):
    entry = EnvironmentSpec(**keys)
    return make_scorer(entry, define_problem(entry))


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
    return Trial(agent, settings, seed, list(checkpoints), cpu_limit, known_rewards, pareto)


def run(scorer, agent, *, may_fail=False, **terms):
    record = run_trial(scorer, trial_of(agent, **terms))
    assert may_fail or "error" not in record, record["traceback"]
    return record


def trained(scorer, agent, **terms):
    with isolated():
        finished = Run(scorer, trial_of(agent, **terms))
        finished.train()
    return finished


def built(scorer, agent, **terms):
    untrained = Run(scorer, trial_of(agent, **terms))
    untrained.try_building()
    return untrained.learner


def in_this_process(processes, jobs):
    """Stands in for `Processes.run`, which takes seconds to start each process."""
    return ((index, job.work()) for index, job in enumerate(jobs))
