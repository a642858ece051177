package main

import "github.com/spf13/cobra"

func logCommands(*app) []*cobra.Command { return []*cobra.Command{newDemoCommand()} }
