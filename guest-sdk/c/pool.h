// The pool functions that are internal to the SDK.

#pragma once

#include <stddef.h>

// Like `realloc`, but the old block remains allocated in the pool.
void *cb_resize(void *old, size_t size);

// Excludes every current pool allocation from `cb_release`.
void cb_retain_pool(void);
