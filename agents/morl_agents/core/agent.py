"""What all agents share."""

from morl_agents.core.counting import CountingAgent

Agent = CountingAgent
