/* A whole array as an argument. Python takes what is empty or odd, and words each error. */
#include "objects.h"

#include <string.h>

static bool accept_our_layout(Work *work, Packed *packed, const Slot *slot, Memory *array, ArrayLayout *layout)
{
    if (array->context != work->context || array->shape == NULL || (layout->rank = Py_SIZE(array->shape)) > MAX_DIMENSIONS)
        return false;
    layout->address = array->address, layout->itemsize = array->itemsize;
    for (int64_t axis = 0; axis < layout->rank; axis++)
        layout->shape[axis] = (int64_t)number_at(array->shape, axis), layout->strides[axis] = (int64_t)number_at(array->strides, axis);
    return accept_dtype(packed, slot, array->dtype, array->is_readonly) && work_use(work, array, packed->mode);
}

static bool accept_their_layout(Work *work, Packed *packed, const Slot *slot, Borrowed *borrowed, ArrayLayout *layout)
{
    if (!accept_layout_of(borrowed, (int)work->context->ordinal, layout))
        return false;
    PyObject *dtype = PyObject_GetAttr(borrowed->array, names.dtype);
    bool is_accepted = dtype == NULL ? decline() : accept_dtype(packed, slot, dtype, false);
    Py_XDECREF(dtype);
    return is_accepted && work_borrow(work, borrowed);
}

/* Converts the strides from bytes to the parameter's elements. A last axis may make up one
   element. */
static bool accept_elements(const Slot *slot, ArrayLayout *layout)
{
    if (RARELY(layout->itemsize != slot->itemsize)) {
        int64_t last = --layout->rank;
        if (last < 0 || layout->strides[last] != layout->itemsize || layout->shape[last] * layout->itemsize != slot->itemsize)
            return false;
    }
    for (int64_t axis = 0; axis < layout->rank; axis++) {
        if (layout->shape[axis] == 0 || layout->strides[axis] % slot->itemsize != 0)
            return false;
        layout->strides[axis] /= slot->itemsize;
    }
    return layout->rank == Py_SIZE(slot->extents);
}

/* Whether all indices fit the index type. It counts in doubles, which cannot overflow, and declines
   before they stop being exact. */
static bool accept_range(const Slot *slot, const ArrayLayout *layout)
{
    double reach = 0, size = 1, highest = Py_MIN((double)slot->highest_index, 0x1p52);
    for (int64_t axis = 0; axis < layout->rank; axis++) {
        int64_t stride = layout->strides[axis];
        if (stride < slot->lowest_stride || stride > slot->highest_index)
            return false;
        reach += (double)Py_ABS(stride) * (double)(layout->shape[axis] - 1);
        size *= (double)layout->shape[axis];
    }
    return reach <= highest && size <= highest;
}

/* Whether elements may share an address. They cannot if each stride exceeds the reach of all
   smaller ones. */
static bool may_overlap(const ArrayLayout *layout)
{
    for (int64_t axis = 0; axis < layout->rank; axis++) {
        int64_t stride = Py_ABS(layout->strides[axis]), reach = 0;
        for (int64_t other = 0; other < layout->rank; other++) {
            int64_t smaller = Py_ABS(layout->strides[other]);
            reach += other != axis && smaller <= stride ? smaller * (layout->shape[other] - 1) : 0;
        }
        if (layout->shape[axis] > 1 && stride <= reach)
            return true;
    }
    return false;
}

static char *put_index(char *place, int64_t number, int64_t size)
{
    if (USUALLY(size == 8))
        memcpy(place, &number, 8);
    else
        memcpy(place, &number, (size_t)size);
    return place + size;
}

static bool accept_extents(const Slot *slot, const ArrayLayout *layout, char *content)
{
    char *place = put_index(content, (int64_t)layout->address, 8);
    for (int64_t axis = 0; axis < layout->rank; axis++) {
        if (PyTuple_GetItem(slot->extents, axis) == Py_None)
            place = put_index(place, layout->shape[axis], slot->index_size);
        else if ((int64_t)number_at(slot->extents, axis) != layout->shape[axis])
            return false;
    }
    for (int64_t axis = 0; slot->order == ANY_ORDER && axis < layout->rank; axis++)
        place = put_index(place, layout->strides[axis], slot->index_size);
    return true;
}

bool accept_whole_array(Work *work, Packed *packed, const Slot *slot, Package *package, PyObject *array, void **pointer)
{
    ArrayLayout layout;
    Borrowed borrowed = {.package = package, .array = array, .mode = packed->mode};
    return (package == NULL ? accept_our_layout(work, packed, slot, (Memory *)array, &layout) : accept_their_layout(work, packed, slot, &borrowed, &layout))
           && slot->itemsize != 0 && (layout.address & (uint64_t)(slot->alignment - 1)) == 0 && accept_elements(slot, &layout)
           && accept_range(slot, &layout)
           && (slot->order == ANY_ORDER ? !(slot->is_written && may_overlap(&layout))
                                        : is_packed(layout.rank, layout.shape, layout.strides, slot->order == FORTRAN_ORDER))
           && (*pointer = packed_room(packed, slot->size)) != NULL && accept_extents(slot, &layout, *pointer);
}
