"""From NVIDIA's headers to snapshots, and from snapshots to modules, plans and stubs.

The build hook loads this package on its own, so it imports no other part but `_system`.
"""
