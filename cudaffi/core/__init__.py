"""The objects: devices, streams, memory, kernels and graphs. Import them from `cudaffi`."""
