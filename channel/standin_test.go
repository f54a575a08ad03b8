package channel_test

import (
	"errors"
	"testing"

	"github.com/goccl/goccl/channel"
	"github.com/goccl/goccl/internal/fakecuda"
	"github.com/goccl/goccl/internal/ranktest"
)

// The stand-in runs no kernels, but holds each rank to its own GPU, and minds the order in which
// shared memory is released.
func TestChannelsBetweenSeparateGPUs(t *testing.T) {
	fakecuda.Run(t, fakecuda.Config{}, func(*fakecuda.Machine) {
		ranktest.Job{Size: 3, RanksPerNode: 2}.Run(t, []ranktest.Mode{ranktest.GPU, ranktest.GPUProcesses}, noKernels, func(r *ranktest.Rank) {
			peers := []int{(r.Rank() + 1) % 3, (r.Rank() + 2) % 3}
			signals, err := r.HostToHostSemaphores(r.Ctx, peers)
			r.OK(err)
			for i, data := range regionsOfEachKind(r, 64) {
				if r.Rank() < 2 {
					only(r, r.StartMemoryChannels(theOther(r), channel.Memory{Data: data}))
				}
				ports, err := r.PortChannels(r.Ctx, peers, channel.Memory{Data: data})
				r.OK(err)
				r.Write(data.Ptr, uint64(10*i+r.Rank()+1))
				r.OK(errors.Join(ports[0].Put(8, 0, 8), signals[0].Signal(), signals[1].Wait(r.Ctx)))
				r.Want(data.Ptr+8, uint64(10*i+peers[1]+1))
				r.OK(ports[i%2].Close()) // the rest are left to the group
			}
		})
	})
}

func TestPortChannelsNeedAQueueOfTheirOwn(t *testing.T) {
	t.Setenv("CUDA_DEVICE_MAX_CONNECTIONS", "1")
	fakecuda.Run(t, fakecuda.Config{}, func(*fakecuda.Machine) {
		twoRanks.Run(t, []ranktest.Mode{ranktest.GPU}, noKernels, func(r *ranktest.Rank) {
			_, err := r.PortChannels(r.Ctx, theOther(r), channel.Memory{})
			r.Refused(err, "CUDA_DEVICE_MAX_CONNECTIONS")
		})
	})
}
