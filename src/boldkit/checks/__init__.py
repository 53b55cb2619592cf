"""What `check` finds in DATA, before anything is trained."""

from boldkit.checks.findings import Findings, check

__all__ = ["Findings", "check"]
