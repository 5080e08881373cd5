"""The config: its keys, how it is loaded, and what makes it coherent."""

from pr_metrics.config.load import ConfigLike, load_config
from pr_metrics.config.model import Config

__all__ = ["Config", "ConfigLike", "load_config"]
