package cli

import (
	"errors"
	"fmt"
	"math"
	"os"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/rp-dag/rp-dag/client/mask"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/present"
)

const envAnnotation = "env"

// alsoFromEnvironment lets each flag that the set has so far be given as a variable:
// --max-runs as RPDAG_MAX_RUNS.
func alsoFromEnvironment(flags *pflag.FlagSet) {
	flags.VisitAll(func(f *pflag.Flag) {
		name := "RPDAG_" + strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))
		_ = flags.SetAnnotation(f.Name, envAnnotation, []string{name})
	})
}

// flagsFromEnvironment fills such flags where the command line left them out.
func flagsFromEnvironment(cmd *cobra.Command) (err error) {
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		for _, name := range f.Annotations[envAnnotation] {
			if value := os.Getenv(name); value != "" && !f.Changed && err == nil {
				if err = f.Value.Set(value); err != nil {
					err = fmt.Errorf("invalid value in %s: %w", name, err)
				}
			}
		}
	})
	return err
}

// sizeFlag is a number of bytes, written as 512MiB or 8GB.
type sizeFlag int64

func (f *sizeFlag) Type() string { return "size" }

func (f *sizeFlag) String() string {
	return strings.NewReplacer(".0 ", "", " ", "").Replace(humanize.IBytes(uint64(*f)))
}

func (f *sizeFlag) Set(text string) error {
	n, err := humanize.ParseBytes(text)
	if err != nil || n > math.MaxInt64 {
		return errors.New("write a size such as 512MiB or 8GiB")
	}
	*f = sizeFlag(n)
	return nil
}

// durationFlag is a Go duration, or a number of days such as 7d.
type durationFlag time.Duration

func (f *durationFlag) Type() string { return "duration" }

func (f *durationFlag) String() string {
	if *f == 0 {
		return "0"
	}
	return time.Duration(*f).String()
}

func (f *durationFlag) Set(text string) error {
	d, err := present.ParseDuration(text)
	if err != nil {
		return err
	}
	*f = durationFlag(d)
	return nil
}

// momentFlag is a time, written as how long ago it was or as a date. Without a zone it is local.
type momentFlag struct{ time.Time }

func (f *momentFlag) Type() string { return "time" }

func (f *momentFlag) String() string {
	if f.IsZero() {
		return ""
	}
	return f.Format(time.RFC3339)
}

func (f *momentFlag) Set(text string) (err error) {
	var ago durationFlag
	if ago.Set(text) == nil && ago >= 0 {
		f.Time = time.Now().Add(-time.Duration(ago))
		return nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if f.Time, err = time.ParseInLocation(layout, strings.Replace(text, " ", "T", 1), time.Local); err == nil {
			return nil
		}
	}
	return errors.New("write how long ago, such as 90m or 7d, or a time, such as 2026-08-29 or 2026-08-29T14:00:00Z")
}

// usageErrorf is a fault in the command line that only shows after its flags are read.
func usageErrorf(format string, args ...any) error {
	return wire.Errorf(wire.BadRequest, format, args...)
}

// maskFlag is a list of field names, parted by commas.
type maskFlag mask.Masker

func (f *maskFlag) Set(text string) error {
	m, err := mask.New(strings.Split(text, ",")...)
	if err == nil {
		*f = maskFlag(*m)
	}
	return err
}

func (f *maskFlag) String() string { return (*mask.Masker)(f).String() }
func (f *maskFlag) Type() string   { return "names" }
