/* The extension module. _native.pyi and primitives.py describe what it exports. */
#include "objects.h"

static PyMethodDef functions[] = {
    {"make_handle_type", make_handle_type, METH_VARARGS, NULL},
    {"make_function", make_function, METH_VARARGS, NULL},
    {"install_plan", install_plan, METH_VARARGS, NULL},
    {"make_quick_method", make_quick_method, METH_VARARGS, NULL},
    {"install_driver", install_driver, METH_VARARGS, NULL},
    {"set_host_arrays", set_host_arrays, METH_VARARGS, NULL},
    {"copy_through_ring", copy_through_ring, METH_VARARGS, NULL},
    {"announcer", announcer, METH_NOARGS, NULL},
    {0},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "cudaffi._engine._native",
    .m_size = -1,
    .m_methods = functions,
};

/* The type lives as long as the process. */
static PyTypeObject *add_type(PyObject *module, PyType_Spec *spec)
{
    PyTypeObject *type = (PyTypeObject *)PyType_FromSpec(spec);
    return type == NULL || PyModule_AddType(module, type) < 0 ? NULL : type;
}

static bool add_objects(PyObject *module)
{
    /* Py_TPFLAGS_HAVE_VECTORCALL, which is in the stable ABI from 3.12 on. */
    if (Py_Version >= 0x030C0000)
        launcher_spec.flags |= 1U << 11;
    return state_setup(module) && driver_setup(module) && add_type(module, &packages_spec)
           && add_type(module, &current_spec) && PyModule_AddFunctions(module, primitives) == 0
           && (QueueType = add_type(module, &queue_spec)) && add_type(module, &uses_spec)
           && (MemoryType = add_type(module, &memory_spec)) && (StreamType = add_type(module, &stream_spec))
           && (EventType = add_type(module, &event_spec)) && (CacheType = add_type(module, &cache_spec))
           && add_type(module, &lease_spec) && add_type(module, &launcher_spec);
}

static bool populate(PyObject *module)
{
    return add_type(module, &member_spec)
           && (HandleType = add_type(module, &handle_spec)) && (BlockType = add_type(module, &block_spec))
           && add_type(module, &field_spec) && block_setup() == 0 && (foreign_types = PyDict_New())
           && PyModule_AddObjectRef(module, "foreign_types", foreign_types) == 0 && add_objects(module);
}

PyMODINIT_FUNC PyInit__native(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module != NULL && !populate(module))
        Py_CLEAR(module);
#ifdef Py_GIL_DISABLED
    if (module != NULL)
        PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    return module;
}
