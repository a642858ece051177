package cli

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
)

// showsBars reports whether a person is watching standard error.
func (a *app) showsBars() bool { return !a.json && isTerminal(os.Stderr) }

// progress draws a bar on standard error for a person who is watching. A total below 1 is unknown.
func (a *app) progress(label string, total int64, options ...progressbar.Option) *progressbar.ProgressBar {
	out, visible := io.Discard, a.showsBars()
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

// A stageProgress shows how far a long command has come: as a bar for each stage or, where there are
// no bars, as a line every few seconds.
type stageProgress struct {
	app     *app
	stage   string
	bar     *progressbar.ProgressBar
	printed time.Time
}

func newStageProgress(a *app) *stageProgress { return &stageProgress{app: a, printed: time.Now()} }

func (p *stageProgress) show(stage string, done, total int) {
	if stage != p.stage && p.app.showsBars() {
		p.clear()
		p.stage, p.bar = stage, p.app.progress(stage, int64(total))
	}
	if p.bar != nil {
		_ = p.bar.Set(done)
	} else if time.Since(p.printed) > 2*time.Second {
		p.printed = time.Now()
		line := stage + ": " + countText(done)
		if total >= 0 {
			line += " of " + countText(total)
		}
		fmt.Fprintln(os.Stderr, line)
	}
}

func (p *stageProgress) clear() {
	if p.bar != nil {
		_ = p.bar.Finish()
		p.bar = nil
	}
}
