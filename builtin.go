package goccl

import (
	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/algorithms/allpairs"
	"github.com/goccl/goccl/algorithms/nvls"
	"github.com/goccl/goccl/algorithms/oneshot"
	"github.com/goccl/goccl/algorithms/packet"
)

func init() {
	for _, a := range []algorithms.Algorithm{
		allpairs.New(),
		nvls.New(),
		oneshot.New(),
		packet.New(),
	} {
		_ = algorithms.Register(a) // a user's algorithm of the same name, registered earlier, stands
	}
}
