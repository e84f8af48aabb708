/* Checked kernel launches for cudaffi's objects. As elsewhere, whatever the C code is not sure
 * about goes to Python, which is the method `_launch` of the object that was called. */
#ifndef CUDAFFI_LAUNCHER_H
#define CUDAFFI_LAUNCHER_H

#include "engine.h"

/* token.c: the base of streams and of device memory. Its twin is Token in pure.py. */

typedef struct {
    PyObject_HEAD
    uint64_t value;   /* the handle or the address */
    uint64_t context; /* 0 once it is closed */
    PyObject *marks;  /* memory: the set of the marks of the streams that used it */
    PyObject *mark;   /* a stream: its mark; memory: one that is known to be in the set */
} Token;

extern PyTypeObject *TokenType;
extern PyType_Spec token_spec;

/* dlpack.c */

int dlpack_setup(void);
bool dlpack_address(PyObject *tensor, int device, void *stream, Word *word);

/* launch_plan.c: one kernel in one context. The kinds match launcher.py. */

typedef enum { KIND_INTEGER, KIND_REAL, KIND_BYTES } ParameterKind;

typedef struct {
    ParameterKind kind;
    int size;
} Parameter;

typedef struct {
    unsigned grid[3], block[3], shared;
    Token *stream; /* NULL for the default stream */
} Geometry;

typedef int (*LaunchKernel)(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                            unsigned, void *, void **, void **);

enum { MAX_KERNEL_PARAMETERS = 512 };

typedef struct LaunchPlan {
    struct LaunchPlan *next;
    PyObject *description; /* owns every object below */
    uint64_t context;
    int device;
    void *function;
    LaunchKernel launch;
    int (*current_context)(uint64_t *);
    PyObject *fail;
    PyObject *defaults; /* keywords that a configured launcher has fixed, or None */
    Geometry geometry;
    Py_ssize_t count;
    Parameter parameters[];
} LaunchPlan;

LaunchPlan *launch_plan_parse(PyObject *description);
void launch_plan_free(LaunchPlan *plan);
int geometry_setup(void);
bool geometry_parse(PyObject *keywords, Geometry *geometry);
bool geometry_parse_names(PyObject *names, PyObject *const *values, Geometry *geometry);

/* launcher.c */

extern PyType_Spec launcher_spec;
extern PyObject *captures;
int launcher_setup(void);

#endif
