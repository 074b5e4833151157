// Compiles the generated bindings so that they allocate from the pool.

#include <stdlib.h>

#include "pool.h"

#define malloc(size) cb_resize(nullptr, size)
#define realloc cb_resize
#define free(pointer) ((void)(pointer))

#include "generated/wit.c" // NOLINT(bugprone-suspicious-include)

// The bindings expect an object file that describes the world. `chanbox build` adds that description instead.
void __component_type_object_force_link_wit(void) {} // NOLINT(bugprone-reserved-identifier)
