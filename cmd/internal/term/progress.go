package term

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/schollz/progressbar/v3"
)

// Progress shows on standard error how far a long command has come.
type Progress struct {
	// Bars tells that a person is watching.
	Bars bool
}

// Bar draws a bar for a person who is watching. A total below 1 is unknown.
func (p Progress) Bar(label string, total int64, options ...progressbar.Option) *progressbar.ProgressBar {
	out, visible := io.Discard, p.Bars
	if visible {
		out = os.Stderr
	}
	if total == 0 {
		total = -1
	}
	return progressbar.NewOptions64(total, append(options,
		progressbar.OptionSetWriter(out), progressbar.OptionSetVisibility(visible), progressbar.OptionSetDescription(label),
		progressbar.OptionShowCount(), progressbar.OptionSetWidth(20), progressbar.OptionThrottle(100*time.Millisecond),
		progressbar.OptionClearOnFinish())...)
}

// Stages shows a bar for each stage of a command or, where there are no bars, a line every few seconds.
type Stages struct {
	progress Progress
	stage    string
	bar      *progressbar.ProgressBar
	printed  time.Time
}

// Stages starts a display of several stages.
func (p Progress) Stages() *Stages { return &Stages{progress: p, printed: time.Now()} }

// Show reports on one stage. A negative total is unknown.
func (p *Stages) Show(stage string, done, total int) {
	if stage != p.stage && p.progress.Bars {
		p.Clear()
		p.stage, p.bar = stage, p.progress.Bar(stage, int64(total))
	}
	if p.bar != nil {
		_ = p.bar.Set(done)
	} else if time.Since(p.printed) > 2*time.Second {
		p.printed = time.Now()
		line := stage + ": " + humanize.Comma(int64(done))
		if total >= 0 {
			line += " of " + humanize.Comma(int64(total))
		}
		fmt.Fprintln(os.Stderr, line)
	}
}

// Clear takes the bar off the screen.
func (p *Stages) Clear() {
	if p.bar != nil {
		_ = p.bar.Finish()
		p.bar = nil
	}
}
