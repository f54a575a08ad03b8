// The goccl command, with the tutorial's algorithm inside.
package main

import (
	"log"

	"example.com/mine/pull"

	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/cli"
)

func main() {
	if err := algorithms.Register(pull.Algorithm{}); err != nil {
		log.Fatal(err)
	}
	cli.Main()
}
