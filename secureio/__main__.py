import sys

from secureio.cli.main import main

sys.exit(main())
