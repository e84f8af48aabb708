/* The extension module. _native.pyi describes what it exports. */
#include "launcher.h"

static PyMethodDef functions[] = {
    {"make_handle_type", make_handle_type, METH_VARARGS, NULL},
    {"make_function", make_function, METH_VARARGS, NULL},
    {"install_plan", install_plan, METH_VARARGS, NULL},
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

static bool populate(PyObject *module)
{
    return add_type(module, &member_spec)
           && (HandleType = add_type(module, &handle_spec)) && (BlockType = add_type(module, &block_spec))
           && add_type(module, &field_spec) && block_setup() == 0 && (foreign_types = PyDict_New())
           && PyModule_AddObjectRef(module, "foreign_types", foreign_types) == 0
           && (TokenType = add_type(module, &token_spec)) && launcher_setup() == 0
           && add_type(module, &launcher_spec) && PyModule_AddObjectRef(module, "captures", captures) == 0;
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
