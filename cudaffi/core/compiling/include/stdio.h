// NVRTC declares printf itself, and a GPU has no files.
#pragma once
#include <stddef.h>
