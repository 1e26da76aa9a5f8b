"""The dispatcher, under the name that unit files of version 0.1 use.

An upgrade with pip does not rewrite installed unit files, so this path must keep working.
"""

from cortexfs.models.dispatcher import main

if __name__ == "__main__":
    main()
