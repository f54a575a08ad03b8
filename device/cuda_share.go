package device

import (
	"errors"
	"fmt"
	"os"

	"github.com/goccl/goccl/internal/cudrv"
)

func (d *cudaDevice) checkSegmentSize(size int) error {
	if unit := d.ctx.info.Granularity; size <= 0 || size%unit != 0 {
		return fmt.Errorf("a segment of %d bytes is not possible; use a positive multiple of %d", size, unit)
	}
	return nil
}

func (d *cudaDevice) NewSegment(size int) (*os.File, error) {
	if err := errors.Join(d.checkSegmentSize(size), d.ctx.sweep()); err != nil {
		return nil, err
	}
	file, err := d.ctx.Create(size)
	if err != nil {
		return nil, fmt.Errorf("allocating %d shareable bytes on GPU %d: %w", size, d.ctx.info.Ordinal, err)
	}
	return file, nil
}

func (d *cudaDevice) MapSegments(segments []Segment) (*Mapping, error) {
	total := 0
	for _, s := range segments {
		if err := d.checkSegmentSize(s.Size); err != nil {
			return nil, err
		}
		total += s.Size
	}
	if total == 0 {
		return nil, errors.New("no segments to map; pass at least one")
	}
	base, err := d.ctx.Reserve(total)
	if err != nil {
		return nil, err
	}
	var sizes []int // of what has been mapped
	m := &Mapping{Ptr: base}
	m.release = d.releaser(m, func() error {
		var errs []error
		at := base
		for _, size := range sizes {
			errs = append(errs, d.ctx.Unmap(at, size))
			at += uintptr(size)
		}
		return errors.Join(append(errs, d.ctx.Unreserve(base, total))...)
	})
	at := base
	for _, s := range segments {
		if err = d.ctx.Map(at, s.Size, s.File); err != nil {
			break
		}
		sizes = append(sizes, s.Size)
		at += uintptr(s.Size)
	}
	if err == nil {
		err = d.ctx.Grant(base, total)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("mapping shared memory on GPU %d: %w; every rank must see its peers' GPUs (CUDA_VISIBLE_DEVICES) and have peer access to them",
			d.ctx.info.Ordinal, err), m.Close())
	}
	return m, d.own(m, m)
}

func (d *cudaDevice) Export(ptr uintptr, size int) (*Export, error) {
	export := &Export{}
	err := d.ctx.pieces(ptr, max(size, 1), func(base uintptr, length int) (err error) {
		first := export.IPC == nil && export.Segments == nil
		if first {
			export.Offset = int(ptr - base)
		}
		switch plain := d.ctx.Plain(base); {
		case !first && (plain || export.IPC != nil):
			return fmt.Errorf("%d bytes at %#x span several allocations; share each by itself", size, ptr)
		case plain:
			export.IPC, err = d.ctx.IPCHandle(base)
			return err
		}
		file, err := d.ctx.Descriptor(base)
		if err != nil {
			return fmt.Errorf("the memory at %#x cannot be shared (%w); allocate it with cuMemAlloc, or with cuMemCreate and the file-descriptor handle type", ptr, err)
		}
		export.Segments = append(export.Segments, Segment{file, length})
		return nil
	})
	if err != nil {
		export.Close()
		return nil, err
	}
	return export, nil
}

func (d *cudaDevice) Import(export *Export) (*Mapping, error) {
	if export == nil || export.Offset < 0 {
		return nil, errors.New("not an export; pass what Export returned")
	}
	if export.IPC == nil {
		m, err := d.MapSegments(export.Segments)
		if err != nil {
			return nil, err
		}
		m.Ptr += uintptr(export.Offset)
		return m, nil
	}
	base, err := d.ctx.OpenIPC(export.IPC)
	if err != nil {
		return nil, fmt.Errorf("opening a peer's memory on GPU %d: %w; its owner must be alive, and in another process", d.ctx.info.Ordinal, err)
	}
	m := &Mapping{Ptr: base + uintptr(export.Offset)}
	m.release = d.releaser(m, func() error { return d.ctx.CloseIPC(base) })
	return m, d.own(m, m)
}

func (d *cudaDevice) Reach(peer Info) error {
	if peer.Kind != CUDA {
		return fmt.Errorf("a GPU cannot share memory with device %q; give all ranks the same kind of device", peer.Kind)
	}
	if peer.UUID == d.ctx.info.UUID {
		return nil
	}
	driver, _ := cudrv.Load() // it loaded, or there would be no device
	for ordinal := range driver.GPUs {
		gpu, err := cudrv.Describe(ordinal)
		if err != nil {
			return err
		}
		if gpu.UUID != peer.UUID {
			continue
		}
		if can, err := d.ctx.CanAccess(&gpu); can || err != nil {
			return err
		}
		return fmt.Errorf("%w: GPU %d has no peer access to GPU %d; use GPUs that have it (nvidia-smi topo -p2p w), or make them separate nodes with RanksPerNode",
			errors.ErrUnsupported, d.ctx.info.Ordinal, ordinal)
	}
	return nil // hidden from this process: only mapping its memory can tell
}

func (d *cudaDevice) Borrow(owner Info, ptr uintptr, size int) error {
	if err := d.Reach(owner); err != nil || owner.UUID == d.ctx.info.UUID {
		return err
	}
	driver, _ := cudrv.Load()
	lender, err := cudaContextOf(owner.Ordinal, driver)
	if err != nil {
		return err
	}
	return lender.pieces(ptr, size, func(base uintptr, length int) error {
		if lender.Plain(base) {
			return d.ctx.EnablePeer(lender.Context)
		}
		return d.ctx.Grant(base, length)
	})
}
