package main

import "github.com/spf13/cobra"

func newDictCommand(*app) *cobra.Command { return group("dict", "Dictionaries and their projections") }
