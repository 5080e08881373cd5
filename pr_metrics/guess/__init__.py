"""Works out a task and its columns from a table."""

from pr_metrics.guess.starter import starter_config
from pr_metrics.guess.task import guess_task

__all__ = ["guess_task", "starter_config"]
