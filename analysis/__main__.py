"""Entry point of `python -m analysis` and `torchrun -m analysis`."""

from analysis.cli import main

raise SystemExit(main())
