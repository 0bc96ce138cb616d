site_name: morl-envs
theme: readthedocs
strict: true
use_directory_urls: false
hooks: [scripts/docs_hooks.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., agents]
          options:
            docstring_section_style: list
            docstring_options: { warn_missing_types: false }
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
nav:
  - index.md
  - Start: [tutorial.md, own-environment.md, own-agent.md]
  - Manual:
      - command-line.md
      - planning.md
      - beyond-weights.md
      - simulators.md
      - environments.md
      - agents.md
      - continuous.md
      - certificates.md
      - certificate-proofs.md
      - tables.md
      - advice.md
      - icu-sepsis.md
      - comparisons.md
      - report.md
  - Measurements: [results.md, mo-gymnasium.md, performance.md]
  - Reference: [architecture.md, api.md, CHANGELOG.md]
