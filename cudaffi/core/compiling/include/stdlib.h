// NVRTC declares malloc, free, abs, labs and llabs itself.
#pragma once
#include <stddef.h>

// Not standard, but code written for nvcc has them from the C library.
typedef unsigned int uint;
typedef unsigned short ushort;

#define EXIT_SUCCESS 0
#define EXIT_FAILURE 1

// A template, so that a source's own function of the same name is preferred.
#if __cplusplus >= 201103L
template <class = void> __device__ void abort() { __trap(); }
#endif
