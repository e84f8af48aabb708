"""cuda.bindings' calling convention, so that a program moves by changing its import.

The modules are `driver`, `runtime`, `nvrtc`, `nvjitlink`, `nvvm` and `nvfatbin`. They restate the
native bindings' plans, and run them on the same libraries with the same engines.
"""
