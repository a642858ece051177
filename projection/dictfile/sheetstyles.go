package dictfile

import (
	"regexp"
	"strings"
)

// A numberStyle is what a cell's number format says that its number means.
type numberStyle int

const (
	stylePlain numberStyle = iota
	styleDate
	styleTime
	// stylePadded shows 36 as 036, which is how people keep codes in a spreadsheet.
	stylePadded
)

func (s *sheetReader) styleOf(id int) (numberStyle, error) {
	if known, ok := s.styles[id]; ok || id == 0 {
		return known, nil
	}
	style, err := s.book.GetStyle(id)
	if err != nil {
		return stylePlain, err
	}
	s.styles[id] = builtInStyle(style.NumFmt)
	if style.CustomNumFmt != nil {
		s.styles[id] = customStyle(*style.CustomNumFmt)
	}
	return s.styles[id], nil
}

// builtInStyle follows the numbers of ECMA-376, part 1, 18.8.30.
func builtInStyle(id int) numberStyle {
	within := func(first, last int) bool { return first <= id && id <= last }
	switch {
	case within(18, 21), within(32, 33), within(45, 47):
		return styleTime
	case within(14, 22), within(27, 36), within(50, 58):
		return styleDate
	}
	return stylePlain
}

var (
	// formatLiterals matches what a number format only shows: quoted and escaped text, spacing, colours and locales.
	formatLiterals = regexp.MustCompile(`"[^"]*"|[\\_*].|\[[^\]]*\]|am/pm|general`)
	paddedFormat   = regexp.MustCompile(`^0[0 -]*0$`)
)

func customStyle(format string) numberStyle {
	positive, _, _ := strings.Cut(formatLiterals.ReplaceAllString(strings.ToLower(format), ""), ";")
	switch {
	case strings.ContainsAny(positive, "yd"):
		return styleDate
	case strings.ContainsAny(positive, "hs:"):
		return styleTime
	case strings.Contains(positive, "m"):
		return styleDate
	case paddedFormat.MatchString(positive):
		return stylePadded
	}
	return stylePlain
}
