package cli

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/cmd/internal/term"
)

// A listWindow is the part of a list that --offset and --limit ask for.
type listWindow struct{ offset, limit uint }

func (w *listWindow) addFlags(cmd *cobra.Command, limit uint) {
	cmd.Flags().UintVarP(&w.limit, "limit", "n", limit, "how many to show; 0 shows all")
	cmd.Flags().UintVar(&w.offset, "offset", 0, "how many to skip")
}

func (w listWindow) isFull(items int) bool { return w.limit > 0 && uint(items) >= w.limit }

// pageLimit is how many more items to ask for.
func (w listWindow) pageLimit(items int) int {
	if w.limit == 0 {
		return wire.MaxLimit
	}
	return int(min(wire.MaxLimit, w.limit-uint(items)))
}

// fetchWindow gathers a window of any size. New items push older ones onto the next page, so one
// that comes twice is kept once, unless id is nil.
func fetchWindow[T any](w listWindow, id func(T) string, fetch func(wire.Paging) (wire.Page[T], error)) (wire.Page[T], error) {
	all, seen := wire.Page[T]{Items: []T{}}, map[string]bool{}
	for offset := int(w.offset); !w.isFull(len(all.Items)); {
		page, err := fetch(wire.Paging{Offset: offset, Limit: new(w.pageLimit(len(all.Items)))})
		if err != nil {
			return all, err
		}
		for _, item := range page.Items {
			if id == nil {
				all.Items = append(all.Items, item)
			} else if key := id(item); !seen[key] {
				seen[key], all.Items = true, append(all.Items, item)
			}
		}
		all.TotalCount, offset = page.TotalCount, offset+len(page.Items)
		if len(page.Items) == 0 || offset >= page.TotalCount {
			break
		}
	}
	return all, nil
}

// showWindow prints a window of a list. That the list is empty, or goes on, is said on standard error,
// so that a pipe gets only the items.
func showWindow[T any](a *app, cmd *cobra.Command, page wire.Page[T], noun, none string, printItems func(io.Writer, []T) error) error {
	return a.show(cmd, page, func(out io.Writer) (err error) {
		if len(page.Items) > 0 {
			err = printItems(out, page.Items)
		}
		if page.TotalCount == 0 {
			cmd.PrintErrln(term.Printable(none))
		} else if len(page.Items) < page.TotalCount {
			cmd.PrintErrf("%s of %s; --limit and --offset show the others.\n", countText(len(page.Items)), countOf(page.TotalCount, noun))
		}
		return err
	})
}

func printIDs[T any](out io.Writer, items []T, id func(T) string) error {
	t := term.NewTable(out)
	for _, item := range items {
		t.Row(id(item))
	}
	return t.Flush()
}
