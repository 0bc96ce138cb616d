"""Learning from logs of past decisions, with no environment.

`fit` is in `fitting`. It reads a log with `morl_envs.tables`, counts it (`counting`), and returns a
`LogAgent` (`agent`). The agent's `recommend` then goes through these steps:

1. `rows` turns the log into arrays, and `confounding` adds what else the actions depended on.
2. `sample` prepares all that no preference changes, from `features`, `learners` and `values`.
3. `improvement` estimates the actions' advantages, shrinks them (`shrinkage`), and picks a rule
   (`rules`).
4. `choice` does that again without each fold, and `gain` judges those rules on the held-out rows.
5. `advice` presents the result, in the sentences of `wording`.

"Practice" is the logged behaviour. `scoring` judges a policy that the user names, and `migration`
opens the fits of earlier releases.
"""
