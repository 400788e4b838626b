// The part of the PMIx ABI that a client needs, which is the same from OpenPMIx 3.2
// to 6.0 on 64-bit machines, and calls through pointers, which Go cannot make.

#include <dlfcn.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { type_bool = 1, type_uint32 = 14, type_bytes = 27, scope_global = 3 };

typedef struct {
	char nspace[256];
	uint32_t rank;
} proc;

typedef struct {
	uint16_t type;
	union {
		bool flag;
		uint32_t uint32;
		struct { char *bytes; size_t size; } object;
		char widest[24];
	} data;
} value;

typedef struct {
	char key[512];
	uint32_t flags;
	value value;
} info;

_Static_assert(sizeof(proc) == 260 && sizeof(value) == 32 && sizeof(info) == 552, "PMIx ABI");

static int call_init(void *f, proc *self) {
	return ((int (*)(proc *, info *, size_t))f)(self, NULL, 0);
}

static int call_put(void *f, const char *key, char *bytes, size_t size) {
	value v = {.type = type_bytes, .data.object = {bytes, size}};
	return ((int (*)(uint8_t, const char *, value *))f)(scope_global, key, &v);
}

static int call_commit(void *f) { return ((int (*)(void))f)(); }

static int call_fence(void *f) {
	info collect = {.key = "pmix.collect", .value = {.type = type_bool, .data.flag = true}};
	return ((int (*)(const proc *, size_t, const info *, size_t))f)(NULL, 0, &collect, 1);
}

static int call_get(void *f, const proc *owner, const char *key, value **out) {
	return ((int (*)(const proc *, const char *, const info *, size_t, value **))f)(owner, key, NULL, 0, out);
}

static int call_abort(void *f, int code) {
	return ((int (*)(int, const char *, proc *, size_t))f)(code, "a rank failed", NULL, 0);
}

static int call_finalize(void *f) { return ((int (*)(const info *, size_t))f)(NULL, 0); }

static const char *call_error_string(void *f, int status) { return ((const char *(*)(int))f)(status); }

static uint32_t value_uint32(value *v) { return v->data.uint32; }
static char *value_bytes(value *v) { return v->data.object.bytes; }
static size_t value_size(value *v) { return v->data.object.size; }

// dlerror is per thread, so one call must both open and ask.
static void *open_library(const char *path, char *why, size_t room) {
	void *library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
	if (!library) snprintf(why, room, "%s", dlerror());
	return library;
}
