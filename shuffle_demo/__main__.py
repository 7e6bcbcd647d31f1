import sys

from shuffle_demo.cli.main import main

sys.exit(main())
