// Command vectoradd builds a kernel from a template with each compiler, launches it and checks it.
//
// On a GPU the compilers are nvcc and NVRTC, and on the host the machine's own. It needs no
// communicator.
//
//	go run ./examples/vectoradd
package main

import (
	"cmp"
	"context"
	"embed"
	"encoding/binary"
	"errors"
	"fmt"
	"log"

	"github.com/goccl/goccl/device"
	"github.com/goccl/goccl/jit"
)

const n = 1024

//go:embed vector_add.cu
var files embed.FS

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	dev, err := device.Open("", 0)
	if err != nil {
		return err
	}
	defer dev.Close() // frees its memory and streams too

	compilers := []jit.Compiler{jit.NVCC, jit.NVRTC}
	if dev.Info().Kind == device.Host {
		compilers = []jit.Compiler{""}
	}
	var missing []error
	for _, compiler := range compilers {
		found, err := jit.Find(ctx, dev.Info().Target, compiler)
		if err != nil {
			fmt.Println("skipped:", err)
			missing = append(missing, err)
			continue
		}
		if err := add(ctx, dev, compiler); err != nil {
			return fmt.Errorf("%v: %w", found, err)
		}
		fmt.Printf("%v: all %d sums are right on %s\n", found, n, dev.Info().Name)
	}
	if len(missing) == len(compilers) {
		return errors.Join(missing...)
	}
	return nil
}

func add(ctx context.Context, dev device.Device, compiler jit.Compiler) error {
	src, err := jit.FromFS(files, "vector_add.cu", "vector_add<float>")
	if err != nil {
		return err
	}
	src.Compiler = compiler
	kernels, err := jit.Load(ctx, dev, src)
	if err != nil {
		return err
	}
	stream, err := dev.NewStream()
	if err != nil {
		return err
	}

	var v struct{ A, B, Sum [n]float32 }
	for i := range n {
		v.A[i], v.B[i], v.Sum[i] = float32(i), float32(i*i)/4, -1
	}
	bytes, _ := binary.Append(nil, binary.NativeEndian, &v) // fails only for a type of no fixed size
	a, err := dev.Alloc(len(bytes))
	if err != nil {
		return err
	}
	if err := dev.Write(a, bytes); err != nil {
		return err
	}
	b, sum := a+4*n, a+8*n

	if err := jit.Launch(stream, kernels[0], device.Shape{Blocks: 4, Threads: dev.Info().Threads}, sum, a, b, int32(n)); err != nil {
		return err
	}
	if err := cmp.Or(stream.Sync(ctx), dev.Read(bytes, a)); err != nil {
		return err
	}
	if _, err := binary.Decode(bytes[8*n:], binary.NativeEndian, &v.Sum); err != nil {
		return err
	}
	for i, got := range v.Sum {
		if want := v.A[i] + v.B[i]; got != want {
			return fmt.Errorf("sum %d is %g, want %g", i, got, want)
		}
	}
	return nil
}
