"""The earlier home of `LogCoverage`."""

from morl_agents.offline.agent import LogCoverage as LogCoverage
