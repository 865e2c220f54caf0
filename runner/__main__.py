import sys

from voxrecipe.runner.cli import main

sys.exit(main())
