from pr_metrics.cli import as_process

as_process()
