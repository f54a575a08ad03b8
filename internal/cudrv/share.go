package cudrv

// #include "calls.h"
import "C"

import (
	"fmt"
	"os"
	"syscall"
	"unsafe"
)

const asDescriptor = C.K_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

// Plain reports whether ptr lies in a plain allocation, which legacy IPC can share.
func (c *Context) Plain(ptr uintptr) bool {
	var capable C.cu_u64
	const which = C.K_CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE
	return C.in_cuPointerGetAttribute(c.handle, unsafe.Pointer(&capable), which, C.cu_u64(ptr)) == 0 && capable != 0
}

// IPCHandle returns the legacy handle of the plain allocation that starts at base.
func (c *Context) IPCHandle(base uintptr) ([]byte, error) {
	var handle C.cu_ipc_handle
	status := C.in_cuIpcGetMemHandle(c.handle, &handle, C.cu_u64(base))
	return C.GoBytes(unsafe.Pointer(&handle), C.sizeof_cu_ipc_handle), check("cuIpcGetMemHandle", status)
}

// OpenIPC maps another process's allocation, with peer access. The driver counts repeated opens.
func (c *Context) OpenIPC(handle []byte) (uintptr, error) {
	if len(handle) != C.sizeof_cu_ipc_handle {
		return 0, fmt.Errorf("an IPC handle has %d bytes, not %d", C.sizeof_cu_ipc_handle, len(handle))
	}
	var ptr C.cu_u64
	value := *(*C.cu_ipc_handle)(unsafe.Pointer(&handle[0]))
	status := C.in_cuIpcOpenMemHandle_v2(c.handle, &ptr, value, C.K_CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)
	return uintptr(ptr), check("cuIpcOpenMemHandle", status)
}

// CloseIPC undoes OpenIPC.
func (c *Context) CloseIPC(ptr uintptr) error {
	return check("cuIpcCloseMemHandle", C.in_cuIpcCloseMemHandle(c.handle, C.cu_u64(ptr)))
}

func (c *Context) location() C.cu_location {
	return C.cu_location{kind: C.K_CU_MEM_LOCATION_TYPE_DEVICE, id: c.device}
}

func (c *Context) shareable() *C.cu_allocation {
	a := &C.cu_allocation{kind: C.K_CU_MEM_ALLOCATION_TYPE_PINNED, handle_types: asDescriptor, location: c.location()}
	if c.rdma {
		a.rdma_capable = 1
	}
	return a
}

// Granularity returns the unit of the sizes that Create and Map take.
func (c *Context) Granularity() (int, error) {
	var size C.size_t
	status := C.in_cuMemGetAllocationGranularity(c.handle, &size, c.shareable(), C.K_CU_MEM_ALLOC_GRANULARITY_RECOMMENDED)
	return int(size), check("cuMemGetAllocationGranularity", status)
}

// Create returns new physical memory as a descriptor.
func (c *Context) Create(size int) (*os.File, error) {
	var memory C.cu_u64
	if err := check("cuMemCreate", C.in_cuMemCreate(c.handle, &memory, C.size_t(size), c.shareable(), 0)); err != nil {
		return nil, err
	}
	return c.trade(memory)
}

// Descriptor returns the physical memory that is mapped at ptr.
func (c *Context) Descriptor(ptr uintptr) (*os.File, error) {
	var memory C.cu_u64
	if err := check("cuMemRetainAllocationHandle", C.in_cuMemRetainAllocationHandle(c.handle, &memory, C.uintptr_t(ptr))); err != nil {
		return nil, err
	}
	return c.trade(memory)
}

// trade gives a handle up for a descriptor.
func (c *Context) trade(memory C.cu_u64) (*os.File, error) {
	defer C.in_cuMemRelease(c.handle, memory)
	return descriptor("cuMemExportToShareableHandle", func(fd unsafe.Pointer) C.int {
		return C.in_cuMemExportToShareableHandle(c.handle, fd, memory, asDescriptor, 0)
	})
}

// descriptor returns the file that a driver call opens.
func descriptor(call string, open func(fd unsafe.Pointer) C.int) (*os.File, error) {
	syscall.ForkLock.RLock() // a child that inherited the descriptor would keep the memory alive
	defer syscall.ForkLock.RUnlock()
	var fd C.int
	if err := check(call, open(unsafe.Pointer(&fd))); err != nil {
		return nil, err
	}
	syscall.CloseOnExec(int(fd))
	return os.NewFile(uintptr(fd), "GPU memory"), nil
}

// Reserve returns a range of addresses with nothing behind them.
func (c *Context) Reserve(size int) (uintptr, error) {
	var ptr C.cu_u64
	status := C.in_cuMemAddressReserve(c.handle, &ptr, C.size_t(size), 0, 0, 0)
	return uintptr(ptr), check("cuMemAddressReserve", status)
}

// Unreserve undoes Reserve.
func (c *Context) Unreserve(ptr uintptr, size int) error {
	return check("cuMemAddressFree", C.in_cuMemAddressFree(c.handle, C.cu_u64(ptr), C.size_t(size)))
}

// Map puts a descriptor's memory behind reserved addresses.
func (c *Context) Map(ptr uintptr, size int, file *os.File) error {
	var memory C.cu_u64
	status := C.in_cuMemImportFromShareableHandle(c.handle, &memory, C.uintptr_t(file.Fd()), asDescriptor)
	if err := check("cuMemImportFromShareableHandle", status); err != nil {
		return err
	}
	defer C.in_cuMemRelease(c.handle, memory) // the mapping holds its own reference
	return check("cuMemMap", C.in_cuMemMap(c.handle, C.cu_u64(ptr), C.size_t(size), 0, memory, 0))
}

// Unmap undoes Map.
func (c *Context) Unmap(ptr uintptr, size int) error {
	return check("cuMemUnmap", C.in_cuMemUnmap(c.handle, C.cu_u64(ptr), C.size_t(size)))
}

// Grant lets this GPU read and write mapped virtual memory, wherever it lies.
func (c *Context) Grant(ptr uintptr, size int) error {
	access := C.cu_access{location: c.location(), flags: C.K_CU_MEM_ACCESS_FLAGS_PROT_READWRITE}
	return check("cuMemSetAccess", C.in_cuMemSetAccess(c.handle, C.cu_u64(ptr), C.size_t(size), &access, 1))
}
