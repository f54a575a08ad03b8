// Command first prints a line as soon as a rank has its first all-reduce's result. With no
// launcher, it runs 8 ranks itself.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"

	"github.com/goccl/goccl"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	cfg, err := goccl.ConfigFromEnv()
	if err != nil {
		return goccl.Run(ctx, goccl.Config{Size: 8}, first)
	}
	c, err := goccl.Init(ctx, cfg)
	if err != nil {
		return err
	}
	return cmp.Or(first(c), c.Close())
}

func first(c *goccl.Comm) error {
	b, err := goccl.Alloc[float32](c, 1024)
	if err != nil {
		return err
	}
	x := make([]float32, b.Len())
	x[0] = float32(c.Rank())
	if err := cmp.Or(b.CopyFrom(x), goccl.Prepare[float32](c, goccl.Sum), goccl.AllReduce(c, b, b, goccl.Sum), b.CopyTo(x)); err != nil {
		return err
	}
	fmt.Println(x[0])
	return nil
}
