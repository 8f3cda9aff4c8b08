import sys

from egs.driver.stages import main

if __name__ == "__main__":
    sys.exit(main())
