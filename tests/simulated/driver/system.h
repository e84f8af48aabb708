/* What the simulated driver needs of Linux or Windows. */
#include <fcntl.h>
#include <malloc.h>

#ifdef _WIN32
/* <windows.h> would take many of the simulator's names. */
void *VirtualAlloc(void *, size_t, unsigned, unsigned);
int VirtualFree(void *, size_t, unsigned);
enum { COMMIT = 0x1000, RESERVE = 0x2000, DECOMMIT = 0x4000, RELEASE = 0x8000, NO_ACCESS = 1, READ_WRITE = 4 };

#define RECURSIVE_MUTEX PTHREAD_RECURSIVE_MUTEX_INITIALIZER
#define allocated_size _msize
#define reserve_pages(size) VirtualAlloc(NULL, size, RESERVE, NO_ACCESS)
#define open_pages(start, size) !VirtualAlloc(start, size, COMMIT, READ_WRITE)
#define close_pages(start, size) !VirtualFree(start, size, DECOMMIT)
#define free_pages(start, size) !VirtualFree(start, 0, RELEASE)
#define new_descriptor() -1
#define is_descriptor(number) false
#else
#include <sys/mman.h>

#define RECURSIVE_MUTEX PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP
#define allocated_size malloc_usable_size
#define reserve_pages(size) mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)
#define open_pages(start, size) mprotect(start, size, PROT_READ | PROT_WRITE)
#define close_pages(start, size) mprotect(start, size, PROT_NONE)
#define free_pages munmap
#define new_descriptor() memfd_create("pool", MFD_CLOEXEC)
#define is_descriptor(number) (fcntl(number, F_GETFD) >= 0)
#endif
