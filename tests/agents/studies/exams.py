"""Single runs in this process, without a study around them."""

from morl_agents.experiments.contestant import Trial
from morl_agents.experiments.run import run_trial
from morl_agents.experiments.scoring import set_exam
from morl_agents.experiments.spec import _environment
from morl_agents.experiments.task import make_environment, settle_task
from morl_envs import coverage_set


def exam_of(**keys):
    entry = _environment(keys)
    task = settle_task(entry, make_environment(entry))
    return set_exam(entry, task, coverage_set(task.model))


def trial_of(agent, *, checkpoints=(10,), seed=0, cpu_limit=None, known_rewards=False, **settings):
    return Trial(agent, settings, known_rewards, seed, list(checkpoints), cpu_limit)


def run(exam, agent, *, may_fail=False, **terms):
    record = run_trial(exam, trial_of(agent, **terms))
    assert may_fail or "error" not in record, record["traceback"]
    return record
