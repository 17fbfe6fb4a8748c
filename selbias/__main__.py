"""``python -m selbias``."""

import sys

from selbias.cli import main

sys.exit(main())
