package cli

import (
	"bytes"
	"fmt"
	"io"
	"strings"

	"github.com/rivo/uniseg"
)

// A table aligns columns for people. Every cell is made printable, and one that is styled is
// coloured on a terminal. The last cell of a row does not widen its column, so a row of one cell is
// a free line. Columns keep their width from one flush to the next.
type table struct {
	out    io.Writer
	colour bool
	widths []int
	rows   [][]tableCell
}

type tableCell struct {
	styled
	width int
}

func newTable(out io.Writer, header ...any) *table {
	t := &table{out: out, colour: wantsColour(out)}
	t.header(header...)
	return t
}

func (t *table) header(titles ...any) {
	cells := make([]any, len(titles))
	for i, title := range titles {
		cells[i] = styleBold.of(fmt.Sprint(title))
	}
	if len(cells) > 0 {
		t.row(cells...)
	}
}

func (t *table) row(cells ...any) {
	row := make([]tableCell, len(cells))
	for i, cell := range cells {
		c := &row[i]
		var isStyled bool
		if c.styled, isStyled = cell.(styled); !isStyled {
			c.text = fmt.Sprint(cell)
		}
		c.text = printable(c.text)
		if i == len(cells)-1 {
			break
		}
		if i == len(t.widths) {
			t.widths = append(t.widths, 0)
		}
		c.width = textWidth(c.text)
		t.widths[i] = max(t.widths[i], c.width)
	}
	t.rows = append(t.rows, row)
}

// textWidth is how many terminal cells printable text takes.
func textWidth(s string) int {
	if isPlainASCII(s) {
		return len(s)
	}
	return uniseg.StringWidth(s)
}

func (t *table) flush() error {
	var text []byte
	for _, row := range t.rows {
		for i, c := range row {
			if t.colour {
				c.text = c.painted()
			}
			if text = append(text, c.text...); i < len(row)-1 {
				text = append(text, strings.Repeat(" ", t.widths[i]-c.width+2)...)
			}
		}
		text = append(bytes.TrimRight(text, " "), '\n')
	}
	t.rows = t.rows[:0]
	_, err := t.out.Write(text)
	return err
}
