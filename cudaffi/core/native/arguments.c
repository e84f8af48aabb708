/* A launch's arguments. What is not plainly right is looked up in its slot's `known`, where
 * kernels/slots.py has noted what it has accepted. */
#include "objects.h"

#include <string.h>

HOT void packed_begin(Packed *packed)
{
    packed->owned_count = 0;
    packed->room_used = 0;
}

HOT void packed_release(Packed *packed)
{
    while (packed->owned_count != 0)
        Py_DECREF(packed->owned[--packed->owned_count]);
}

bool packed_own(Packed *packed, PyObject *thing)
{
    if (thing == NULL || packed->owned_count == MAX_KERNEL_PARAMETERS) {
        Py_XDECREF(thing);
        return decline();
    }
    packed->owned[packed->owned_count++] = thing;
    return true;
}

char *packed_room(Packed *packed, int64_t size)
{
    char *start = packed->room + packed->room_used;
    if (size > ROOM_BYTES - packed->room_used)
        return NULL;
    packed->room_used += (size + 15) & ~15;
    return memset(start, 0, (size_t)size);
}

HOT bool accept_dtype(const Packed *packed, const Slot *slot, PyObject *dtype, bool is_readonly)
{
    if (!slot->is_typed || RARELY(packed->waivers & UNCHECKED))
        return true;
    return !(RARELY(is_readonly) && slot->is_written)
           && (USUALLY(dtype == slot->dtype && dtype != Py_None) || PyDict_Contains(slot->known, dtype) > 0 || decline());
}

HOT static bool accept_facts(const Packed *packed, const Slot *slot, PyObject *dtype, bool is_contiguous, bool is_readonly)
{
    return (USUALLY(is_contiguous) || packed->waivers & STRIDED) && accept_dtype(packed, slot, dtype, is_readonly);
}

static bool may_be_pointer(const Slot *slot)
{
    return slot->size == 8 && slot->kind != KIND_REAL;
}

static bool accept_descriptor(Work *work, Packed *packed, const Slot *slot, Memory *descriptor, void **pointer)
{
    *pointer = PyBytes_AsString(descriptor->content);
    if (PyBytes_Size(descriptor->content) != slot->size || slot->kind == KIND_REAL || slot->is_pointer)
        return false;
    if (RARELY(descriptor->texels & slot->refused_texels) && !(packed->waivers & UNCHECKED))
        return false;
    if (!IS_SET(descriptor->package))
        return work_use(work, descriptor, packed->mode);
    /* Closing the descriptor lets go of its storage, and then of its history. */
    PyObject *watched = read_field(descriptor, &descriptor->watched);
    if (!(packed_own(packed, watched) && work_use_watched(work, watched, slot->stores_tiles)))
        return false;
    PyObject *storage = read_field(descriptor, &descriptor->storage);
    Borrowed borrowed = {.package = descriptor->package, .array = storage, .mode = packed->mode, .start = descriptor->start, .end = descriptor->end};
    return packed_own(packed, storage) && storage != Py_None && work_borrow(work, &borrowed);
}

HOT static bool accept_memory(Work *work, Packed *packed, const Slot *slot, Memory *memory, void **pointer)
{
    if (memory->context != work->context)
        return false;
    if (memory->content != NULL)
        return accept_descriptor(work, packed, slot, memory, pointer);
    ((Word *)*pointer)->integer = memory->address;
    return may_be_pointer(slot) && work_use(work, memory, packed->mode)
           && accept_facts(packed, slot, OR_NONE(memory->dtype), memory->is_contiguous, memory->is_readonly);
}

static bool accept_foreign(Work *work, Packed *packed, const Slot *slot, Package *package, PyObject *array, Word *word)
{
    bool is_contiguous;
    Borrowed borrowed = {.package = package, .array = array, .mode = packed->mode};
    if (!may_be_pointer(slot) || !accept_array(&borrowed, (int)work->context->ordinal, &word->integer, &is_contiguous) || !work_borrow(work, &borrowed))
        return false;
    PyObject *dtype = slot->is_typed ? PyObject_GetAttr(array, names.dtype) : Py_NewRef(Py_None);
    bool is_accepted = dtype == NULL ? decline() : accept_facts(packed, slot, dtype, is_contiguous, false);
    Py_XDECREF(dtype);
    return is_accepted;
}

/* Packs an integer. `unchecked` gives the parameter the range of either sign. */
HOT static bool accept_whole(const Packed *packed, const Slot *slot, PyObject *value, Word *word)
{
    if (engine->scalar_pack(&(Scalar){.kind = SCALAR_INTEGER, .size = (int)slot->size}, value, word)) {
        bool is_too_high = slot->sign == TRUTH ? word->integer > 1 : slot->sign == SIGNED && word->integer >> (8 * slot->size - 1);
        return !is_too_high || packed->waivers & UNCHECKED;
    }
    return engine->scalar_pack(&(Scalar){.kind = SCALAR_INTEGER, .size = (int)slot->size, .is_signed = true}, value, word)
           && (slot->sign == SIGNED || slot->sign == EITHER_SIGN || packed->waivers & UNCHECKED);
}

static bool has_size(PyObject *block, Py_ssize_t size)
{
    PyObject *own = PyObject_GetAttr((PyObject *)Py_TYPE(block), names._size);
    bool equal = own != NULL && PyLong_AsSsize_t(own) == size;
    Py_XDECREF(own);
    PyErr_Clear();
    return equal;
}

static bool point_to_own_bytes(const Slot *slot, PyObject *value, void **pointer)
{
    if (PyObject_TypeCheck(value, engine->block_type)) {
        *pointer = ((Block *)value)->address;
        return slot->kind == KIND_BYTES && has_size(value, slot->size);
    }
    Py_ssize_t size;
    return engine->sized_value_address(value, pointer, &size) && size == slot->size;
}

static bool is_of_its_kind(const Slot *slot, PyObject *value)
{
    if (slot->kind == KIND_REAL)
        return engine->foreign_is(value, FOREIGN_REAL);
    return slot->kind == KIND_BYTES || engine->foreign_is(value, FOREIGN_INTEGER) || PyObject_TypeCheck(value, engine->handle_type);
}

/* All of NumPy's records have the same class, so each is known by its dtype. Takes over `dtypes`. */
static bool is_known_record(PyObject *dtypes, PyObject *record)
{
    PyObject *dtype = PyObject_GetAttr(record, names.dtype);
    bool is_known = dtype != NULL && PySet_Contains(dtypes, dtype) > 0;
    Py_XDECREF(dtype);
    Py_DECREF(dtypes);
    return is_known || decline();
}

static bool accept_known_value(Packed *packed, const Slot *slot, PyObject *value, void **pointer)
{
    PyObject *judgement = dict_get(slot->known, (PyObject *)Py_TYPE(value));
    if (judgement != NULL && Py_IS_TYPE(judgement, &PySet_Type))
        return (is_known_record(judgement, value) || packed->waivers & UNCHECKED) && point_to_own_bytes(slot, value, pointer);
    if (judgement == NULL || !PyCallable_Check(judgement))
        return (called(judgement) || decline()) && (judgement == Py_None || packed->waivers & UNCHECKED) && point_to_own_bytes(slot, value, pointer);
    PyObject *content = PyObject_CallFunctionObjArgs(judgement, value, NULL);
    Py_DECREF(judgement);
    if (!packed_own(packed, content))
        return false;
    *pointer = PyBytes_AsString(content);
    return PyBytes_Size(content) == slot->size;
}

HOT static bool accept_value(Packed *packed, const Slot *slot, PyObject *value, bool is_number, Word *word, void **pointer)
{
    bool is_converted = slot->is_typed && !slot->is_pointer;
    if (slot->kind == KIND_INTEGER && (is_number || (is_converted && engine->foreign_is(value, FOREIGN_INTEGER))))
        return accept_whole(packed, slot, value, word);
    if (slot->kind == KIND_REAL && engine->scalar_pack(&(Scalar){.kind = SCALAR_FLOAT, .size = (int)slot->size}, value, word))
        return true;
    if (value == Py_None) {
        word->integer = 0;
        return may_be_pointer(slot) && slot->form == FORM_PLAIN;
    }
    return slot->is_typed ? accept_known_value(packed, slot, value, pointer)
                          : point_to_own_bytes(slot, value, pointer) && is_of_its_kind(slot, value);
}

static bool accept_none_as_array(Packed *packed, const Slot *slot, void **pointer)
{
    for (Py_ssize_t axis = 0; axis < Py_SIZE(slot->extents); axis++) {
        if (PyTuple_GetItem(slot->extents, axis) != Py_None)
            return false;
    }
    return (*pointer = packed_room(packed, slot->size)) != NULL;
}

HOT static bool accept_any(Work *work, Packed *packed, const Slot *slot, PyObject *value, Word *word, void **pointer)
{
    bool is_number = PyLong_Check(value) || PyFloat_CheckExact(value), is_ours = !is_number && is_our_memory(value);
    Package *package = is_number || is_ours ? NULL : package_of(value);
    if (!is_number && !is_ours && package == NULL && RARELY(PyObject_TypeCheck(value, WrappedType))) {
        packed->waivers |= (int)((Wrapped *)value)->waivers;
        value = ((Wrapped *)value)->value;
        is_number = PyLong_Check(value) || PyFloat_CheckExact(value), is_ours = is_our_memory(value), package = package_of(value);
    }
    packed->mode = (int)slot->mode | (packed->waivers & UNORDERED);
    if (slot->form == FORM_ARRAY && (is_ours || package != NULL))
        return accept_whole_array(work, packed, slot, package, value, pointer);
    if (is_ours)
        return accept_memory(work, packed, slot, (Memory *)value, pointer);
    if (package != NULL)
        return accept_foreign(work, packed, slot, package, value, word);
    if (RARELY(slot->form == FORM_ARRAY) && value == Py_None)
        return accept_none_as_array(packed, slot, pointer);
    if (RARELY(slot->form == FORM_STRUCT || slot->form == FORM_LIST) && has_parts(slot, value))
        return accept_parts(work, packed, slot, value, pointer);
    return accept_value(packed, slot, value, is_number, word, pointer) && use_addresses(work, packed, slot, *pointer);
}

HOT bool accept_argument(Work *work, Packed *packed, const Slot *slot, PyObject *value, int waivers, Word *word, void **pointer)
{
    uint64_t address = 0;
    *pointer = word;
    packed->waivers = waivers;
    if (!accept_any(work, packed, slot, value, word, pointer))
        return false;
    if (slot->is_pointer)
        memcpy(&address, *pointer, sizeof address);
    return USUALLY((address & (uint64_t)(slot->alignment - 1)) == 0) || packed->waivers & UNCHECKED;
}
