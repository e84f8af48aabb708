/* CUPTI's activity API over the simulated driver. Like the real one, it has one subscriber and one
 * pair of callbacks, and hands a full buffer back on another thread. */
#include "driver/simulator.h"

enum { COPY = 1, FILL = 2, KERNEL = 10, RECORD_BYTES = 216 };
enum { MAX_LIMIT_REACHED = 12, NOT_INITIALIZED = 15, MULTIPLE_SUBSCRIBERS = 39 };

typedef struct {
    uint32_t kind;
    uint16_t unused, registers;
    uint64_t nbytes, start, end;
    union {
        struct { uint32_t device, context, stream; } transfer;
        struct { uint64_t completed; uint32_t device, context, stream, shape[6], fixed_shared, shared, others[5]; const char *name; } kernel;
    };
} Record;

extern void (*on_work)(const Operation *operation, CUstream stream, int64_t start);
extern void (*on_query_return)(void);

/* The tests read and write these. It drops the next `drops` records. */
int version = 130001, is_subscribed, is_attached, enabled_kinds, drops, finalized_in_a_call;

static void (*request)(uint8_t **, size_t *, size_t *);
static void (*complete)(void *, uint32_t, uint8_t *, size_t, size_t);
static void (*subscriber)(void *, int, uint32_t, const int *);
static uint8_t *buffer;
static size_t size, filled, dropped;
static bool is_in_a_call;

static void deliver(void *unused)
{
    if (buffer)
        complete(NULL, 0, buffer, size, filled);
    buffer = NULL;
}

static void add_record(const Operation *operation, CUstream stream, int64_t start)
{
    int kind = operation->name ? KERNEL : operation->count == 2 ? COPY : FILL;
    if (!(enabled_kinds >> kind & 1))
        return;
    if (drops) {
        drops--, dropped++;
        return;
    }
    if (buffer && filled + RECORD_BYTES > size)
        call_on_another_thread(deliver, NULL);
    if (!buffer)
        request(&buffer, &size, &(size_t){0}), filled = 0;
    Record record = {kind, .start = start, .end = stream->clock.nanoseconds};
    if (kind == KERNEL) {
        record.registers = 32;
        record.kernel = (typeof(record.kernel)){.device = stream->device, .stream = stream->id, .fixed_shared = 16, .shared = operation->shape[6], .name = operation->name};
        memcpy(record.kernel.shape, operation->shape, sizeof record.kernel.shape);
    } else {
        bool is_to_device = type_at(operation->touches[0].start, &(int){0}) == CU_MEMORYTYPE_DEVICE;
        bool is_from_device = type_at(operation->touches[1].start, &(int){0}) == CU_MEMORYTYPE_DEVICE;
        record.unused = is_to_device && is_from_device ? 8 : is_to_device ? 1 : 2;
        record.nbytes = operation->touches[0].size;
        record.transfer = (typeof(record.transfer)){stream->device, 1, stream->id};
    }
    memcpy(buffer + filled, &record, sizeof record);
    filled += RECORD_BYTES;
}

static void tell_subscriber(void)
{
    is_in_a_call = true;
    for (int site = 0; site < 2; site++)
        subscriber(NULL, 1, 0, &site);
    is_in_a_call = false;
}

int cuptiGetVersion(uint32_t *out) { GIVE(out, version); }

int cuptiSubscribe(void **out, void *callback, void *data)
{
    if (is_subscribed)
        return MULTIPLE_SUBSCRIBERS;
    is_subscribed = is_attached = 1, subscriber = callback;
    GIVE(out, &subscriber);
}
int cuptiUnsubscribe(void *handle) { is_subscribed = 0, on_query_return = NULL; return 0; }
int cuptiEnableDomain(uint32_t is_on, void *handle, int domain) { on_query_return = is_on && domain == 1 ? tell_subscriber : NULL; return 0; }

int cuptiActivityRegisterCallbacks(void *on_request, void *on_completion)
{
    request = on_request, complete = on_completion, on_work = add_record, is_attached = 1;
    return 0;
}
int cuptiActivityEnable(int kind) { enabled_kinds |= 1 << kind; return 0; }
int cuptiActivityDisable(int kind) { enabled_kinds &= ~(1 << kind); return 0; }
int cuptiActivityFlushAll(uint32_t flag) { return is_attached ? deliver(NULL), 0 : NOT_INITIALIZED; }
int cuptiActivityGetNumDroppedRecords(void *context, uint32_t stream, size_t *out) { *out = dropped, dropped = 0; return 0; }

int cuptiActivityGetNextRecord(uint8_t *records, size_t nbytes, uint8_t **record)
{
    if (!is_attached)
        return NOT_INITIALIZED;
    *record = *record ? *record + RECORD_BYTES : records;
    return *record < records + nbytes ? 0 : MAX_LIMIT_REACHED;
}

int cuptiFinalize(void)
{
    if (buffer)
        misuse("CUPTI is finalized while it has a buffer");
    is_subscribed = is_attached = enabled_kinds = 0, on_work = NULL, on_query_return = NULL;
    finalized_in_a_call = is_in_a_call;
    return 0;
}

/* For the tests: another profiler, which takes over the callbacks without subscribing. */
static uint8_t their_buffer[1 << 16];
static void their_request(uint8_t **records, size_t *nbytes, size_t *most) { *records = their_buffer, *nbytes = sizeof their_buffer; }
static void their_completion(void *context, uint32_t stream, uint8_t *records, size_t nbytes, size_t valid) {}

void start_another_profiler(void)
{
    deliver(NULL);
    cuptiActivityRegisterCallbacks(their_request, their_completion);
    cuptiActivityEnable(KERNEL);
}
