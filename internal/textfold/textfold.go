// Package textfold spells text so that letter case and Unicode normal form make no difference: two
// texts that differ only in those fold to the same bytes. Accents stay, so café is not cafe.
//
// The folded form is lower case in NFKC, with ß as ss, ς as σ, and the Turkish İ and ı as i.
package textfold

import (
	"encoding/binary"
	"sync"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// Append appends the folded form of plain text.
func Append(dst, text []byte) []byte {
	dst, _ = fold(dst, text, utf8.DecodeRune, len(text))
	return dst
}

// AppendJSON appends the folded form of JSON text, with its escapes resolved. It takes about the first n
// bytes and returns the rest, and does not part a letter from its accents.
func AppendJSON(dst, raw []byte, n int) (folded, rest []byte) {
	return fold(dst, raw, decodeJSONRune, n)
}

// maxCluster bounds the bytes that are normalised together. No language needs as many.
const maxCluster = 256

func fold(dst, src []byte, decode func([]byte) (rune, int), n int) (folded, rest []byte) {
	start, stop, table := len(dst), max(0, len(src)-n), simpleFolds()
	for len(src) > 0 {
		if len(src) >= stop+8 {
			if word, plain := lowerWord(binary.LittleEndian.Uint64(src)); plain {
				dst, src = binary.LittleEndian.AppendUint64(dst, word), src[8:]
				continue
			}
		}
		r, size := decode(src)
		if simple, ok := table.of(r); ok {
			if len(src) <= stop {
				break
			}
			dst, src = utf8.AppendRune(dst, simple), src[size:]
			continue
		}
		if len(src) <= stop && len(dst)-start > n+maxCluster {
			break
		}
		// This character may combine with the one before it, so that one is folded again with it.
		_, before := utf8.DecodeLastRune(dst[start:])
		cluster := append(make([]byte, 0, 32), dst[len(dst)-before:]...)
		for len(src) > 0 && len(cluster) < maxCluster {
			r, size = decode(src)
			if _, ok := table.of(r); ok {
				break
			}
			cluster, src = utf8.AppendRune(cluster, r), src[size:]
		}
		dst = appendCluster(dst[:len(dst)-before], cluster)
	}
	return dst, src
}

// appendCluster defines the folded form. The rest of the package is a quicker way to the same result.
func appendCluster(dst, text []byte) []byte {
	const dotAbove = '\u0307'
	var lower []byte
	var base rune
	for _, r := range string(norm.NFKD.Bytes(text)) {
		// Going through upper case joins the letters that have two small forms, as σ and ς, or i and ı.
		r = unicode.ToLower(unicode.ToUpper(r))
		switch {
		case r == 'ß':
			lower = append(lower, "ss"...)
		case r != dotAbove || base != 'i':
			lower = utf8.AppendRune(lower, r)
		}
		if !unicode.IsMark(r) {
			base = r
		}
	}
	return append(dst, norm.NFC.Bytes(lower)...)
}

// A foldTable holds the folded form of each character that folds to one character and never combines
// with the one before it, and zero for the others. It reaches past the emoji.
type foldTable [0x20000]rune

func (t *foldTable) of(r rune) (folded rune, simple bool) {
	if r >= rune(len(t)) {
		return 0, false
	}
	return t[r], t[r] != 0 || r == 0
}

var simpleFolds = sync.OnceValue(func() *foldTable {
	table := new(foldTable)
	var text, folded []byte
	for r := range rune(len(table)) {
		text = utf8.AppendRune(text[:0], r)
		folded = appendCluster(folded[:0], text)
		first, size := utf8.DecodeRune(folded)
		if size == len(folded) && standsAlone(text) && standsAlone(folded) {
			table[r] = first
		}
	}
	return table
})

func standsAlone(character []byte) bool { return norm.NFKC.Properties(character).BoundaryBefore() }

// lowerWord turns eight bytes to lower case at once. It reports false unless all are ASCII and none
// is a backslash.
func lowerWord(word uint64) (lower uint64, plain bool) {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	backslashes := (word ^ '\\'*ones) - ones
	capitals := (word + (0x80-'A')*ones) &^ (word + (0x7f-'Z')*ones) & highs
	return word | capitals>>2, (word|backslashes)&highs == 0
}
