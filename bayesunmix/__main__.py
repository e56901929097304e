"""`python -m bayesunmix`."""

from bayesunmix.cli import main

raise SystemExit(main())
