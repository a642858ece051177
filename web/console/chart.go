package console

import (
	"strconv"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
)

// In hundredths of a chart's height. A single run, and a single failure, stay visible beside thousands.
const (
	shortestColumn = 6
	thinnestPart   = 1.5
)

// A chart is closed runs over time.
type chart struct {
	Columns      []column
	Peak         int
	HasCancelled bool
}

// A column is one hour or day. Its heights are SVG coordinates, each from the ground up.
type column struct {
	wire.Tally
	Label, URL                         string
	AllTop, DoneOrFailedTop, FailedTop string
}

// newChart draws a trend. Each column leads to the runs of its time, selected further by name, value, name, value.
func newChart(trend wire.Trend, selection ...string) chart {
	c := chart{HasCancelled: trend.Total.Total > trend.Total.Done+trend.Total.Failed}
	for _, point := range trend.Points {
		c.Peak = max(c.Peak, point.Total)
	}
	layout, step := "15:04", time.Duration(trend.StepMs())*time.Millisecond
	if trend.Step == wire.StepDay {
		layout = "2 Jan"
	}
	for i, point := range trend.Points {
		start := time.UnixMilli(trend.Since).UTC().Add(time.Duration(i) * step)
		during := []string{"from", start.Format(formTime), "to", start.Add(step).Format(formTime)}
		col := column{Tally: point, Label: start.Format(layout), URL: link("/runs", append(during, selection...)...)}
		col.draw(c.Peak)
		c.Columns = append(c.Columns, col)
	}
	return c
}

// draw makes the column tall enough to see, and only then divides it, so that its parts keep their shares.
func (col *column) draw(peak int) {
	height := max(100*float64(col.Total)/float64(max(peak, 1)), shortestColumn)
	top := func(runs int) string {
		if runs == 0 {
			return "0"
		}
		return strconv.FormatFloat(max(height*float64(runs)/float64(col.Total), thinnestPart), 'f', 2, 64) + "%"
	}
	col.AllTop, col.DoneOrFailedTop, col.FailedTop = top(col.Total), top(col.Done+col.Failed), top(col.Failed)
}
