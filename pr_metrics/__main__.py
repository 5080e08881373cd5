import sys

from pr_metrics.cli import main

sys.exit(main())
