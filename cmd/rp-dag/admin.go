package main

import "github.com/spf13/cobra"

func adminCommands(*app) []*cobra.Command { return nil }
