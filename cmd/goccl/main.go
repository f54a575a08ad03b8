// Command goccl benchmarks, launches and inspects goccl jobs. Run goccl --help for its commands.
package main

import "github.com/goccl/goccl/cli"

func main() { cli.Main() }
