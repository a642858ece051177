package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/cmd/internal/term"
)

func newRunsEntryCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "entry (KEY | ID [SEQ])",
		Short: "Print one entry whole: a run's own, or a node's",
		Long: `Print one entry whole: a run's own, or a node's.
A pipe or a file gets exactly the bytes that the runtime wrote. A terminal, and --json, get them
indented, without a KVJ0 prefix, and with control characters escaped.`,
		Example: `  rp-dag runs entry exec-1a04d1ad80a-1 2
  rp-dag runs entry dag:log:exec-1a04d1ad80a-1:n:000002 > node.json`,
		Args: runIDArgs(1), ValidArgsFunction: a.completeRunIDs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			key, err := entryKeyOf(args)
			if err != nil {
				return err
			}
			c, err := a.connect()
			if err != nil {
				return err
			}
			value, err := c.Entry(cmd.Context(), key.String())
			if err != nil {
				return err
			}
			out := cmd.OutOrStdout()
			if !term.IsTerminal(out) && !a.json {
				_, err = out.Write(value)
				return err
			}
			if err := term.PrintJSON(out, json.RawMessage(bytes.TrimPrefix(value, []byte(wire.EntryMagic)))); err != nil {
				return fmt.Errorf("%w; send the output to a file for the exact bytes", err)
			}
			return nil
		},
	}
}

func entryKeyOf(args []string) (wire.Key, error) {
	if len(args) == 2 {
		seq, err := strconv.Atoi(args[1])
		if err != nil || seq < 0 || seq > wire.MaxSeq {
			return wire.Key{}, usageErrorf("SEQ must be a node's number, from 0 to %d, not %q", wire.MaxSeq, args[1])
		}
		return wire.Key{ExecutionID: args[0], Seq: seq}, nil
	}
	if key, ok := wire.ParseKey(args[0]); ok {
		return key, nil
	}
	if strings.HasPrefix(args[0], wire.LogKeyPrefix) {
		return wire.Key{}, usageErrorf("%q is no log key: one ends in :exec, or in :n: and six digits", args[0])
	}
	return wire.RunKey(args[0]), nil
}
