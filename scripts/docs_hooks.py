"""Hooks for mkdocs: the README is the first page, the changelog the last.

The reference lists every public name.
"""

import re
from pathlib import Path

from mkdocs.structure.files import File

import morl_agents
import morl_envs

ROOT = Path(__file__).parents[1]


def on_files(files, config):
    readme = (ROOT / "README.md").read_text("utf-8").replace("](docs/", "](")
    files.append(File.generated(config, "CHANGELOG.md", abs_src_path=str(ROOT / "CHANGELOG.md")))
    files.append(File.generated(config, "index.md", content=readme))
    return files


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri != "api.md":
        # The site holds only docs/, so a link to any other file becomes its name.
        return re.sub(r"\[([^\]]+)\]\((\.\./|CITATION)[^)]*\)", r"\1", markdown)
    for package in (morl_envs, morl_agents):
        markdown += f"\n## `{package.__name__}`\n"
        for name in package.__all__:
            markdown += f"\n::: {getattr(package, name).__module__}.{name}\n"
    return markdown
