"""Learn deep sea treasure from a simulator and from episodes, then play one preference."""

import mo_gymnasium as mo_gym

import morl_agents as ma

env = mo_gym.make("deep-sea-treasure-v0")
preference = [0.5, 0.5]

for agent in (
    ma.ModelBasedEVI(env, gamma=0.99, seed=0).learn(samples=1),
    ma.PreferenceFreeExplorer(env, gamma=0.99, seed=0).learn(steps=2500),
):
    print(f"{type(agent).__name__}: {len(agent.front())} trade-offs from {agent.steps:,} steps")
    print(agent.certificate(deterministic=True))

    (observation, _), total, step, over = env.reset(), 0, 0, False
    while not over:
        action = agent.act(observation, preference, step)
        observation, reward, terminated, truncated, _ = env.step(action)
        total, step, over = total + reward, step + 1, terminated or truncated
    print(f"Preference {preference} collects {total}\n")
