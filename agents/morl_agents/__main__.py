"""`python -m morl_agents` is the `morl` command."""

from morl_agents.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
