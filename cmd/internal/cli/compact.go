package cli

import (
	"cmp"
	"io"
	"io/fs"
	"os"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/bus"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/cmd/internal/term"
	"github.com/rp-dag/rp-dag/internal/store"
)

type compactedStore struct {
	File        string `json:"file"`
	BytesBefore int64  `json:"bytesBefore"`
	BytesAfter  int64  `json:"bytesAfter"`
}

func newCompactCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "compact",
		Short: "Give a stopped worker's free pages back to the disk",
		Long: `Give a stopped worker's free pages back to the disk. A store reuses them by itself, so this pays
after its limits were lowered, or to be rid of the bytes of removed and erased runs.
It needs room for a copy of what is live, and a kill leaves the old file.`,
		Example: "  rp-dag compact --data /var/lib/rp-dag",
		Args:    cobra.NoArgs,
	}
	dir := addDataFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		var compacted []compactedStore
		err := withStores(*dir, folderFormats, func(folder *store.Folder, formats []store.Format) error {
			for _, format := range formats {
				before, after, err := folder.Compact(format)
				if err := cmp.Or(err, cmd.Context().Err()); err != nil {
					return err
				}
				compacted = append(compacted, compactedStore{format.Path(""), before, after})
			}
			// The folder's name may hold what a pattern would act on, so it is no part of one.
			kept, _ := fs.Glob(os.DirFS(*dir), "*.db.damaged-*")
			for _, name := range kept {
				cmd.PrintErrf("warning: %s, which a repair kept, may still hold removed data; delete it\n", term.Printable(name))
			}
			return bus.Scrub(cmd.Context(), bus.EmbeddedDir(*dir), wire.StreamEvents, wire.StreamFirings)
		})
		if err != nil {
			return err
		}
		return a.show(cmd, compacted, func(out io.Writer) error {
			t := term.NewTable(out, "FILE", "BEFORE", "AFTER")
			for _, c := range compacted {
				t.Row(c.File, humanize.IBytes(uint64(c.BytesBefore)), humanize.IBytes(uint64(c.BytesAfter)))
			}
			return t.Flush()
		})
	}
	return cmd
}
