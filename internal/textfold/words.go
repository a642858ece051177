package textfold

import (
	"iter"
	"unicode"
	"unicode/utf8"
)

// Words yields the words of folded text: each stretch of letters, digits and their accents.
func Words(folded []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		start := 0
		for at := 0; at < len(folded); {
			c := folded[at]
			if c-'a' < 26 || c-'0' < 10 {
				at++
				continue
			}
			size := 1
			if c >= utf8.RuneSelf {
				var r rune
				r, size = utf8.DecodeRune(folded[at:])
				if unicode.IsLetter(r) || unicode.IsNumber(r) || unicode.IsMark(r) && at > start {
					at += size
					continue
				}
			}
			if at > start && !yield(folded[start:at]) {
				return
			}
			at += size
			start = at
		}
		if start < len(folded) {
			yield(folded[start:])
		}
	}
}
