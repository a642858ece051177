// Package mask hides the values of fields whose names mark them as secrets, and the secrets that text gives
// away by its form. The worker hides both in what it serves. The Recorder hides only fields, since what it hides
// cannot be revealed.
package mask

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Text is what a hidden value reads as.
const Text = "[masked]"

// Defaults stands for the default names in a list of names.
const Defaults = "@default"

var defaultNames = []string{
	"token", "*password", "*passwd", "*secret", "*apikey", "*authorization", "*cookie",
	"*accesstoken", "*refreshtoken", "*privatekey",
}

// A Masker hides fields by name. It is safe for concurrent use. A nil or zero Masker hides nothing.
type Masker struct {
	// whole and endings hold folded names.
	whole, endings []string
	// lastPairs has a bit for the last two bytes of every ASCII name that may be hidden, each cut to its low six
	// bits after lowering its case. It lets nearly every other name pass without being read.
	lastPairs [64]uint64
	// hidesStructure is set if a name is also that of a field which gives an entry its place in the log.
	hidesStructure bool
}

// Default hides "token", and any name that ends in password, passwd, secret, apikey, authorization, cookie,
// accesstoken, refreshtoken or privatekey.
func Default() *Masker {
	m, _ := New(Defaults)
	return m
}

// Off hides nothing. It serves where nil would mean Default.
func Off() *Masker { return &Masker{} }

// New hides the given names, which compare without letter case, "_" and "-". A name that starts with "*" stands for
// every name that ends so, and Defaults for the names of Default. With no names, it hides nothing.
func New(names ...string) (*Masker, error) {
	if slices.Contains(names, Defaults) {
		names = slices.Concat(names, defaultNames)
	}
	m := &Masker{}
	for _, name := range names {
		name = strings.TrimSpace(name)
		if name == "" || name == Defaults {
			continue
		}
		rest, isEnding := strings.CutPrefix(name, "*")
		folded := string(appendFolded(nil, []byte(rest)))
		if folded == "" || strings.ContainsAny(folded, `*"\,:{[`) {
			return nil, fmt.Errorf("%q is no field name: give a name such as ssn, or an ending such as *password", name)
		}
		if isEnding {
			m.endings = append(m.endings, folded)
		} else {
			m.whole = append(m.whole, folded)
		}
		m.addLastPairs(folded)
	}
	m.hidesStructure = slices.ContainsFunc(structure, m.Hides)
	return m, nil
}

func (m *Masker) addLastPairs(folded string) {
	last := folded[len(folded)-1]
	for _, separator := range []byte("_-") {
		m.lastPairs[pairIndex(separator)] = ^uint64(0)
		m.lastPairs[pairIndex(last)] |= 1 << pairIndex(separator)
	}
	if len(folded) == 1 {
		m.lastPairs[pairIndex(last)] = ^uint64(0)
		return
	}
	m.lastPairs[pairIndex(last)] |= 1 << pairIndex(folded[len(folded)-2])
}

// pairIndex is the same for both cases of an ASCII letter.
func pairIndex(c byte) byte { return c&0x1f | c&0x40>>1 }

// appendFolded appends a name without its letter case and separators.
func appendFolded(folded, name []byte) []byte {
	for len(name) > 0 {
		c, size := name[0], 1
		switch {
		case c >= utf8.RuneSelf:
			var r rune
			r, size = utf8.DecodeRune(name)
			folded = utf8.AppendRune(folded, unicode.ToLower(unicode.ToUpper(r)))
		case 'A' <= c && c <= 'Z':
			folded = append(folded, c+'a'-'A')
		case c != '_' && c != '-':
			folded = append(folded, c)
		}
		name = name[size:]
	}
	return folded
}

// IsOff reports whether nothing is hidden.
func (m *Masker) IsOff() bool { return m == nil || len(m.whole)+len(m.endings) == 0 }

// String lists the names in one spelling and order, so that two Maskers with the same text hide the same.
func (m *Masker) String() string {
	if m.IsOff() {
		return ""
	}
	names := slices.Clone(m.whole)
	for _, ending := range m.endings {
		names = append(names, "*"+ending)
	}
	slices.Sort(names)
	return strings.Join(slices.Compact(names), ",")
}

// Hides reports whether the value of a field, label or header with this name is hidden.
func (m *Masker) Hides(name string) bool { return !m.IsOff() && m.hides([]byte(name)) }

// hides allocates nothing for a name of usual length.
func (m *Masker) hides(name []byte) bool {
	var room [64]byte
	folded := appendFolded(room[:0], name)
	if slices.ContainsFunc(m.whole, func(whole string) bool { return string(folded) == whole }) {
		return true
	}
	for _, ending := range m.endings {
		if len(folded) >= len(ending) && string(folded[len(folded)-len(ending):]) == ending {
			return true
		}
	}
	return false
}

// mayEndIn is false only if no hidden name ends in these two bytes.
func (m *Masker) mayEndIn(beforeLast, last byte) bool {
	return beforeLast|last >= utf8.RuneSelf || m.lastPairs[pairIndex(last)]&(1<<pairIndex(beforeLast)) != 0
}

// Labels returns labels with the hidden ones masked. It copies the map only if there are any.
func (m *Masker) Labels(labels map[string]string) map[string]string {
	masked, copied := labels, false
	for name := range labels {
		if !m.Hides(name) {
			continue
		}
		if !copied {
			masked, copied = maps.Clone(labels), true
		}
		masked[name] = Text
	}
	return masked
}
