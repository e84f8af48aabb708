/* The part of the recording stand-in that all its functions share. standin.py generates the rest. */
#include "recorder.h"

#include <errno.h>
#include <string.h>

struct script script;
struct record record;

static void observe(int position, const struct argument *argument, int scripted)
{
    char *pointee = argument->is_pointer ? *(char **)argument->value : NULL;
    if (scripted) {
        memset(record.values[position], 0, VALUE_BYTES);
        memcpy(record.values[position], argument->value, argument->size);
    }
    if (pointee == NULL)
        return;
    if (scripted)
        memcpy(record.pointees[position], pointee, script.peek[position]);
    if (scripted && script.follow[position]) {
        char *inner = record.followed[position];
        for (size_t i = 0; i < script.peek[position] / sizeof(char *); i++, inner += script.follow[position]) {
            if (((char **)pointee)[i] != NULL)
                memcpy(inner, ((char **)pointee)[i], script.follow[position]);
        }
    }
    if (scripted && script.poke_size[position]) {
        memcpy(pointee, script.poke[position], script.poke_size[position]);
    } else if (argument->count_size) {
        long long count = DEFAULT_COUNT;
        memcpy(pointee, &count, argument->count_size);
    }
}

long long standin_call(const char *symbol, int count, const struct argument *arguments)
{
    int scripted = strcmp(symbol, script.symbol) == 0;
    if (strlen(record.trace) + strlen(symbol) + 2 < sizeof record.trace)
        strcat(strcat(record.trace, symbol), " ");
    for (int i = 0; i < count; i++)
        observe(i, &arguments[i], scripted);
    if (!scripted || (script.times && ++record.calls > script.times))
        return 0;
    errno = script.error_number;
    return script.status;
}
