"""What several test files need: C stand-ins for CUDA's libraries, and fresh processes."""
