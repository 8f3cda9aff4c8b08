"""`python -m joint`, which is also how torchrun starts it."""

import sys

from joint.cli.main import main

sys.exit(main())
