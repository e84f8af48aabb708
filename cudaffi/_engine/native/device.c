/* An argument for a library's device pointer. roles/device.py does the same in Python. */
#include "engine.h"

#include <string.h>

/* The type of the pointer's elements, or NULL if that is not known. */
HOT static Element *element_of(const DevicePointer *pointer, Frame *frame)
{
    int64_t number;
    bool is_sure = formula_compute(&pointer->element, frame, &number);
    uint64_t index = (uint64_t)number - (uint64_t)FORMULA_ADDRESSES;
    bool is_listed = is_sure && index < (uint64_t)pointer->element_count;
    return USUALLY(is_listed && pointer->elements[index].dtypes != NULL) ? &pointer->elements[index] : NULL;
}

/* Whether Python has accepted a dtype. The dict never loses an entry, so borrowing is safe. */
NEVER_INLINED static bool look_up_dtype(Element *element, PyObject *dtype)
{
    PyObject *found = PyDict_GetItemWithError(element->dtypes, dtype);
    atomic_store_explicit(&element->last_dtype, found, memory_order_relaxed);
    return found != NULL || decline();
}

/* `dtype` is NULL for mere bytes. Gives the type of the `needed` elements, or NULL to decline. */
HOT static const Element *accept_extent(const DevicePointer *pointer, Frame *frame, PyObject *dtype, Py_ssize_t nbytes, int64_t *needed)
{
    Element *element = element_of(pointer, frame);
    if (element == NULL)
        return NULL;
    bool is_new = dtype != NULL && dtype != atomic_load_explicit(&element->last_dtype, memory_order_relaxed);
    if (RARELY(is_new) && !look_up_dtype(element, dtype))
        return NULL;
    return formula_compute(&pointer->length, frame, needed) && USUALLY(*needed <= nbytes / element->size) ? element : NULL;
}

/* The quick path of `Device._check_order`, for an array in C order or in Fortran order. */
HOT static bool accept_order(const LentArray *lent, Frame *frame)
{
    const DevicePointer *pointer = lent->step->device;
    if (lent->is_in_c_order ? lent->rank > 1 && pointer->needs_column_order : pointer->needs_c_order)
        return false;
    int64_t number, slow = lent->is_in_c_order ? lent->first : lent->last;
    if (lent->rank == 2 && lent->first != lent->last && !(formula_compute(&pointer->leading, frame, &number) && number != slow))
        return false;
    return USUALLY(!lent->is_transposed || lent->is_in_c_order) || (formula_compute(&pointer->transposed, frame, &number) && !number);
}

/* Checks a dense GPU array's dtype, length, alignment and order. All of the call's arrays must have
   their addresses by now. */
HOT bool accept_lent_extent(LentArray *lent, Frame *frame, PyObject *dtype, Py_ssize_t nbytes)
{
    const DevicePointer *pointer = lent->step->device;
    int64_t needed, alignment, is_refused;
    const Element *element = accept_extent(pointer, frame, dtype, nbytes, &needed);
    if (RARELY(element == NULL || !formula_compute(&pointer->alignment, frame, &alignment)
               || !formula_compute(&pointer->refusal, frame, &is_refused)))
        return false;
    lent->start = frame->words[lent->step->target].integer;
    lent->end = lent->start + (needed > 0 ? (uint64_t)(needed * element->size) : 0);
    lent->elements = RARELY(pointer->needs_c_order) ? nbytes / element->size : 0;
    bool is_aligned = (lent->start & (uint64_t)((alignment ? alignment : element->size) - 1)) == 0;
    return is_aligned && !is_refused && accept_order(lent, frame);
}

/* The quick path of `has_strides` in extents.py, for an array that `accept_lent_extent` took. */
bool accept_axes(const LentArray *lent, Frame *frame, const int64_t *shape, int64_t rank)
{
    int64_t count = 1, strides[FORMULA_STRIDES], whole = 1;
    for (int64_t axis = 0; axis < rank; axis++)
        count *= shape[axis];
    if (count == 0 || count == shape[rank - 1])
        return true;
    for (int i = 0; i < FORMULA_STRIDES; i++) {
        if (!formula_compute(&lent->step->device->strides[i], frame, &strides[i]))
            return false;
        whole = Py_MAX(whole, strides[i]);
    }
    for (int64_t axis = rank - 1, stride = 1; axis > 0 && stride != whole && (count /= shape[axis]) > 1; axis--) {
        bool is_known = (stride = Py_MAX(lent->elements / count, 1)) == 1;
        for (int i = 0; i < FORMULA_STRIDES; i++)
            is_known |= stride == strides[i];
        if (!is_known)
            return false;
    }
    return true;
}

/* Gives the size of the workspace that None stands for, and states it in the call. The library
   needs the other arrays' addresses for that. */
bool accept_supplied_size(const LentArray *lent, Frame *frame, int64_t *nbytes)
{
    const Supply *supply = &lent->step->device->supply;
    const Element *element = element_of(lent->step->device, frame);
    int64_t count;
    if (element == NULL || !formula_compute(&supply->count, frame, &count) || count < 0 || count > (INT64_MAX >> 8) / element->size
        || !scalar_holds(&supply->size, count))
        return false;
    if (supply->sized_by >= 0)
        frame->words[supply->sized_by].integer = (uint64_t)count;
    *nbytes = Py_MAX(count, 1) * element->size;
    return true;
}

NEVER_INLINED static bool pack_part(int size, PyObject *value, bool is_imaginary, char *target)
{
    Word word = {0};
    PyObject *part = PyComplex_CheckExact(value)
                         ? PyFloat_FromDouble(is_imaginary ? PyComplex_ImagAsDouble(value) : PyComplex_RealAsDouble(value))
                     : is_imaginary                    ? PyLong_FromLong(0)
                     : foreign_is(value, FOREIGN_REAL) ? PyNumber_Float(value)
                                                       : Py_NewRef(value);
    bool is_packed = part != NULL && scalar_pack(&(Scalar){.kind = SCALAR_FLOAT, .size = size}, part, &word);
    Py_XDECREF(part);
    memcpy(target, &word, (size_t)size);
    return is_packed || decline();
}

HOT static bool pack_number(const DevicePointer *pointer, Frame *frame, PyObject *value, Word *word)
{
    const Element *element = element_of(pointer, frame);
    int64_t needed;
    if (RARELY(element == NULL || frame->number_count == MAX_NUMBERS || !formula_compute(&pointer->length, frame, &needed) || needed > 1))
        return false;
    const char *parts = element->parts;
    Word *number = word->pointer = frame->numbers[frame->number_count++];
    int size = parts[0] == 'd' ? 8 : 4;
    bool is_packed = false, is_float = parts[0] == 'f' || parts[0] == 'd';
    if (RARELY(parts[0] == 'i'))
        is_packed = scalar_pack(&(Scalar){.kind = SCALAR_INTEGER, .size = 4, .is_signed = true}, value, number);
    else if (is_float && RARELY(parts[1] != '\0'))
        is_packed = pack_part(size, value, false, (char *)number) && pack_part(size, value, true, (char *)number + size);
    else if (is_float)
        is_packed = USUALLY(scalar_pack(&(Scalar){.kind = SCALAR_FLOAT, .size = size}, value, number))
                    || (!PyComplex_CheckExact(value) && pack_part(size, value, false, (char *)number));
    return is_packed;
}

NEVER_INLINED static bool pack_host_array(const Step *step, Frame *frame, PyObject *value, Word *word)
{
    Py_buffer *view = &frame->buffers[frame->buffer_count];
    if (frame->buffer_count == MAX_BUFFERS || PyObject_GetBuffer(value, view, step->is_written ? PyBUF_WRITABLE : PyBUF_SIMPLE) < 0)
        return decline();
    frame->buffer_count++;
    frame->writes_host_array |= step->is_written;
    word->pointer = view->buf;
    PyObject *dtype = PyObject_GetAttrString(value, "dtype");
    int64_t needed;
    bool is_accepted = dtype != NULL && accept_extent(step->device, frame, dtype, view->len, &needed) != NULL;
    Py_XDECREF(dtype);
    return is_accepted || decline();
}

/* Converts an argument for a device pointer. A GPU array is only noted in the frame, for
   `Hooks.run_on_stream`. */
HOT bool pack_device_pointer(Frame *frame, const Step *step, PyObject *value, Word *word)
{
    const DevicePointer *pointer = step->device;
    if (RARELY(value == Py_None && pointer->supply.is_known)) {
        frame->arrays[frame->array_count++] = (LentArray){.step = step, .is_written = step->is_written, .is_supplied = true};
        word->pointer = NULL;
        return true;
    }
    if (RARELY(value == Py_None && pointer->is_supplied)) {
        if ((value = find_workspace(&pointer->reuse, frame)) == NULL)
            return decline();
        frame->owned[frame->owned_count++] = value;
    }
    bool is_plain = value == Py_None || PyLong_CheckExact(value);
    if ((PyObject *)Py_TYPE(value) == pointer->address.type || (is_plain && !pointer->takes_number))
        return scalar_pack(&pointer->address, value, word);
    int64_t is_on_host;
    if (!formula_compute(&pointer->on_host, frame, &is_on_host))
        return false;
    if (is_on_host) {
        bool is_array = RARELY(!is_plain && !PyFloat_CheckExact(value)) && foreign_is(value, FOREIGN_BUFFER);
        if (RARELY(is_array))
            return pack_host_array(step, frame, value, word);
        return pointer->takes_number && pack_number(pointer, frame, value, word);
    }
    int64_t is_only_read;
    if (RARELY(!formula_compute(&pointer->only_read, frame, &is_only_read)))
        return false;
    frame->arrays[frame->array_count++] = (LentArray){.array = value, .step = step, .is_written = step->is_written && !is_only_read};
    return true;
}
