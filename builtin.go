package goccl

import (
	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/algorithms/allpairs"
	"github.com/goccl/goccl/algorithms/hier"
	"github.com/goccl/goccl/algorithms/hierpacket"
	"github.com/goccl/goccl/algorithms/nvls"
	"github.com/goccl/goccl/algorithms/oneshot"
	"github.com/goccl/goccl/algorithms/packet"
	"github.com/goccl/goccl/algorithms/ring"
	"github.com/goccl/goccl/algorithms/routed"
)

func init() {
	for _, a := range append(routed.All(),
		allpairs.New(),
		hier.New(),
		hierpacket.New(),
		nvls.New(),
		oneshot.New(),
		packet.New(),
		ring.New(),
	) {
		_ = algorithms.Register(a) // a user's algorithm of the same name, registered earlier, stands
	}
}
