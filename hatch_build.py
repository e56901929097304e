"""Make the top-level source folders importable as `bayesunmix.*` in an editable install."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class LinkSubpackages(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version != "editable":
            return
        for name in ("models", "inference", "diagnostics"):
            link = Path(self.root, "bayesunmix", name)
            if not link.exists():
                link.symlink_to(Path("..", name), target_is_directory=True)
