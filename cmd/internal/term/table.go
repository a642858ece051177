package term

import (
	"bytes"
	"fmt"
	"io"
	"strings"

	"github.com/rivo/uniseg"
)

// A Table aligns columns for people. Every cell is made printable, and one that is styled is
// coloured on a terminal. The last cell of a row does not widen its column, so a row of one cell is
// a free line. Columns keep their width from one flush to the next.
type Table struct {
	out    io.Writer
	colour bool
	widths []int
	rows   [][]tableCell
}

type tableCell struct {
	Styled
	width int
}

// NewTable starts a table, with a header if there are titles.
func NewTable(out io.Writer, header ...any) *Table {
	t := &Table{out: out, colour: WantsColour(out)}
	t.Header(header...)
	return t
}

// Header adds a row of titles.
func (t *Table) Header(titles ...any) {
	cells := make([]any, len(titles))
	for i, title := range titles {
		cells[i] = Bold.Of(fmt.Sprint(title))
	}
	if len(cells) > 0 {
		t.Row(cells...)
	}
}

// Row adds a row. A cell is Styled, or anything that fmt prints.
func (t *Table) Row(cells ...any) {
	row := make([]tableCell, len(cells))
	for i, cell := range cells {
		c := &row[i]
		var isStyled bool
		if c.Styled, isStyled = cell.(Styled); !isStyled {
			c.Text = fmt.Sprint(cell)
		}
		c.Text = Printable(c.Text)
		if i == len(cells)-1 {
			break
		}
		if i == len(t.widths) {
			t.widths = append(t.widths, 0)
		}
		c.width = TextWidth(c.Text)
		t.widths[i] = max(t.widths[i], c.width)
	}
	t.rows = append(t.rows, row)
}

// Reserve sets the least width of the first columns, for rows that are yet to come.
func (t *Table) Reserve(widths ...int) { t.widths = widths }

// Out is where the table is printed.
func (t *Table) Out() io.Writer { return t.out }

// TextWidth is how many terminal cells printable text takes.
func TextWidth(s string) int {
	if isPlainASCII(s) {
		return len(s)
	}
	return uniseg.StringWidth(s)
}

// Flush prints the rows that were added since the last time.
func (t *Table) Flush() error {
	var text []byte
	for _, row := range t.rows {
		for i, c := range row {
			if t.colour {
				c.Text = c.Painted()
			}
			if text = append(text, c.Text...); i < len(row)-1 {
				text = append(text, strings.Repeat(" ", t.widths[i]-c.width+2)...)
			}
		}
		text = append(bytes.TrimRight(text, " "), '\n')
	}
	t.rows = t.rows[:0]
	_, err := t.out.Write(text)
	return err
}
