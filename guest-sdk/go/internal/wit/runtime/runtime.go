// Package runtime allocates memory for the host and the generated bindings.
//
// The host allocates through cabi_realloc, during which a guest must not call imports, but Go's garbage collector calls
// the clock import. The collector is therefore enabled only while connector code runs. This also keeps the host's
// allocations alive until the bindings hold pointers to them.
package runtime

import (
	"runtime"
	"runtime/debug"
	"unsafe"
)

const gcPercentOff, gcPercentDefault = -1, 100

var isInitialized bool

func init() {
	debug.SetGCPercent(gcPercentOff)
	isInitialized = true
}

// InGuest runs connector code with the garbage collector enabled.
func InGuest(call func()) {
	debug.SetGCPercent(gcPercentDefault)
	defer debug.SetGCPercent(gcPercentOff)
	call()
}

// InHost calls an import that returns strings or lists, with the garbage collector disabled.
func InHost[T any](call func() T) T {
	defer debug.SetGCPercent(debug.SetGCPercent(gcPercentOff))
	return call()
}

// Allocate returns memory that is aligned for any WIT type, and valid until pinner is unpinned.
func Allocate(pinner *runtime.Pinner, size, _ uintptr) unsafe.Pointer {
	memory := allocateWords(size)
	pinner.Pin(memory)
	return memory
}

// Unpin is called after an export has read its arguments. It is a no-op, because they are never pinned.
func Unpin() {}

func allocateWords(size uintptr) unsafe.Pointer {
	return unsafe.Pointer(unsafe.SliceData(make([]uint64, size/8+1)))
}

//go:linkname sbrk runtime.sbrk
func sbrk(size uintptr) unsafe.Pointer

// The host never reallocates, because host and guest both encode strings as UTF-8.
//
//go:wasmexport cabi_realloc
func allocateForHost(_ unsafe.Pointer, _, _, size uintptr) unsafe.Pointer {
	if !isInitialized {
		// The WASI adapter allocates before Go's heap is initialized. It requests whole pages.
		return sbrk(size)
	}
	return allocateWords(size)
}

// Handle refers to a host resource.
type Handle struct{ index int32 }

func MakeHandle(index int32) *Handle { return &Handle{index} }

func (h *Handle) Use() int32      { return h.index }
func (h *Handle) Set(index int32) { h.index = index }
func (h *Handle) Take() int32     { return h.TakeOrNil() }

// TakeOrNil transfers ownership of the resource. It returns zero if ownership was already transferred.
func (h *Handle) TakeOrNil() int32 {
	index := h.index
	h.index = 0
	return index
}
