package device

import "os"

// Direct is a [Device] whose memory a network adapter may reach by GPUDirect RDMA. The cuda device
// implements it. The host does not: an adapter registers its memory as it does any other.
type Direct interface {
	// RDMA returns what this GPU and its driver offer.
	RDMA() RDMAInfo
	// DMABuf returns a dma-buf for the pages that hold a range of this GPU's memory, and the
	// range's offset in it, as ibv_reg_dmabuf_mr takes them. The caller closes the file, and may
	// do so once it is registered. Without support, the error matches [errors.ErrUnsupported].
	DMABuf(ptr uintptr, size int) (file *os.File, offset int, err error)
	// FlushRDMA waits until the adapter's completed writes to this GPU are visible within scope.
	// It does nothing if RDMAInfo.Ordering covers scope. If a flush is needed and
	// RDMAInfo.HostFlush is false, the error matches [errors.ErrUnsupported].
	FlushRDMA(scope Scope) error

	sealed()
}

// RDMAInfo describes a GPU's support for GPUDirect RDMA.
type RDMAInfo struct {
	Supported   bool  // an adapter can register GPU addresses, if nvidia-peermem is loaded
	DMABuf      bool  // Direct.DMABuf works, which needs no such module
	Ordering    Scope // whose kernels see an adapter's writes in order without a flush
	HostFlush   bool  // Direct.FlushRDMA can flush
	StreamFlush bool  // the driver's stream memory operations can flush
}

// Scope is a set of GPUs. A greater one includes the lesser.
type Scope int

// The scopes.
const (
	ScopeNone  Scope = iota
	ScopeOwner       // the GPU that holds the memory
	ScopeAll         // every GPU of the machine
)
