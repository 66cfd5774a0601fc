"""Phrases that the summaries of a single run, a batch and a scan have in common."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any


def action_label(action: Mapping[str, Any]) -> str:
    """Name an `Action`'s JSON, as in ``retry by ban``."""
    return f"{action['action']} by {action['name'] or action['rule']}"


def listed(counts: Counter[str]) -> str:
    """List counts, the largest first, as in ``retry by ban 3, insert by regex 1``."""
    return ", ".join(f"{label} {count:,}" for label, count in counts.most_common())
