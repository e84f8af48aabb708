"""Arrays, and their exchange with other packages."""
