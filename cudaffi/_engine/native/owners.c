/* The bases of memory, streams and events, whose fields the quick paths read without Python. */
#include "objects.h"

PyTypeObject *MemoryType, *StreamType, *EventType;

static PyMemberDef memory_members[] = {
    {"_word", T_ULONGLONG, offsetof(Memory, address), 0, NULL},
    {"_context_word", T_ULONGLONG, offsetof(Memory, context), 0, NULL},
    {"_uses", T_OBJECT_EX, offsetof(Memory, uses), 0, NULL},
    {0},
};

static PyMemberDef stream_members[] = {
    {"_word", T_ULONGLONG, offsetof(Stream, handle), 0, NULL},
    {"_context_word", T_ULONGLONG, offsetof(Stream, context), 0, NULL},
    {"_home", T_OBJECT_EX, offsetof(Stream, home), 0, NULL},
    {"_queue", T_OBJECT_EX, offsetof(Stream, queue), 0, NULL},
    {0},
};

static PyMemberDef event_members[] = {
    {"_word", T_ULONGLONG, offsetof(Event, handle), 0, NULL},
    {"_context_word", T_ULONGLONG, offsetof(Event, context), 0, NULL},
    {"_home", T_OBJECT_EX, offsetof(Event, home), 0, NULL},
    {"_recorded_in", T_LONGLONG, offsetof(Event, recorded_in), 0, NULL},
    {0},
};

#define DEFINE_BASE(prefix, Type) \
    static void prefix##_dealloc(PyObject *self) \
    { \
        free_with_members(self, prefix##_members); \
    } \
    PyType_Spec prefix##_spec = { \
        .name = "cudaffi._engine._native." #Type "Base", \
        .basicsize = sizeof(Type), \
        .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, \
        .slots = (PyType_Slot[]){{Py_tp_dealloc, prefix##_dealloc}, {Py_tp_members, prefix##_members}, {0}}, \
    };

DEFINE_BASE(memory, Memory)
DEFINE_BASE(stream, Stream)
DEFINE_BASE(event, Event)
