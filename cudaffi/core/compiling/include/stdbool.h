// C++ has bool.
