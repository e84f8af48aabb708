"""Find a library, read its version, choose a snapshot and resolve symbols."""
