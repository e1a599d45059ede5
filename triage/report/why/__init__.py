"""`sweny why`: finds an error in the sources and in memory, and explains how it was handled. It writes nothing."""
