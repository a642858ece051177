// Command rp-dag is the worker and the tool that talks to it.
package main

import (
	"os"

	"github.com/rp-dag/rp-dag/cmd/internal/cli"
)

func main() { os.Exit(cli.Main()) }
