package cudrv

// #include "calls.h"
import "C"

import (
	"os"
	"unsafe"
)

// Direct is what a GPU offers for GPUDirect RDMA.
type Direct struct {
	Supported, DMABuf              bool
	OrderedForOwner, OrderedForAll bool
	HostFlush                      bool
}

func (g *GPU) direct() Direct {
	ordering := g.attribute(C.K_CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING)
	flushes := g.attribute(C.K_CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS)
	return Direct{
		Supported:       g.attribute(C.K_CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED) != 0,
		DMABuf:          g.attribute(C.K_CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED) != 0,
		OrderedForOwner: ordering >= C.K_CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER,
		OrderedForAll:   ordering >= C.K_CU_GPU_DIRECT_RDMA_WRITES_ORDERING_ALL_DEVICES,
		HostFlush:       flushes&C.K_CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST != 0,
	}
}

// DMABuf returns a dma-buf for a range of whole host pages.
func (c *Context) DMABuf(ptr uintptr, size int) (*os.File, error) {
	return descriptor("cuMemGetHandleForAddressRange", func(fd unsafe.Pointer) C.int {
		return C.in_cuMemGetHandleForAddressRange(c.handle, fd, C.cu_u64(ptr), C.size_t(size), C.K_CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0)
	})
}

// FlushRDMA waits until remote writes to this GPU are visible to it, or to all GPUs.
func (c *Context) FlushRDMA(all bool) error {
	scope := C.int(C.K_CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER)
	if all {
		scope = C.K_CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES
	}
	status := C.in_cuFlushGPUDirectRDMAWrites(c.handle, C.K_CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX, scope)
	return check("cuFlushGPUDirectRDMAWrites", status)
}
